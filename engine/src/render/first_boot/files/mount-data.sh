#!/bin/bash
# Mounts the volume that appears at one of the paths as RKE2's folder. usage: mount-data PATH...
set -euo pipefail

folder=/var/lib/rancher/rke2
patience=600

die() { echo "$*" >&2; exit 1; }

first_device() {
  local path
  for path; do
    [[ ! -b $path ]] || { echo "$path"; return; }
  done
  return 1
}

until device=$(first_device "$@"); do
  ((SECONDS < patience)) || die "the RKE2 volume did not appear in $patience s at any of: $*"
  sleep 1
done

# blkid exits with 2 for a blank device, but also for one that it cannot read.
head --bytes 1M "$device" >/dev/null
probe=0
blkid --probe "$device" || probe=$?
case $probe in
  0) ;;
  2) mkfs.ext4 -q -L rke2 "$device" ;;
  *) die "blkid cannot tell what is on $device, so it was left alone" ;;
esac
type=$(blkid --probe --usages filesystem --match-tag TYPE --output value "$device") || true
[[ $type ]] || die "$device holds something other than a file system, so it was left alone: wipe it or replace it"

mkdir -p "$folder"
if ! findmnt --fstab --mountpoint "$folder" >/dev/null; then
  # With nofail, a machine that has lost its volume still boots and answers over SSH.
  printf '\n%s %s %s defaults,nofail 0 2\n' "$device" "$folder" "$type" >>/etc/fstab
fi
systemctl daemon-reload
mountpoint --quiet "$folder" || mount "$folder"
