#!/bin/bash
# Waits for a device at one of the paths, and links it as /dev/disk/rke2w/NAME. Unless FOLDER is
# empty, it is mounted there. usage: mount-data NAME FOLDER PATH...
set -euo pipefail

name=$1 folder=$2
shift 2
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
  ((SECONDS < patience)) || die "the volume $name did not appear in $patience s at any of: $*"
  sleep 1
done

# systemd makes the link again at each boot.
echo "L+ /dev/disk/rke2w/$name - - - - $device" >"/etc/tmpfiles.d/rke2w-disk-$name.conf"
systemd-tmpfiles --create "/etc/tmpfiles.d/rke2w-disk-$name.conf"
[[ $folder ]] || exit 0

mkdir -p "$folder"
# blkid exits with 2 for a blank device, but also for one that it cannot read.
head --bytes 1M "$device" >/dev/null
probe=0
blkid --probe "$device" || probe=$?
case $probe in
  0) ;;
  # It starts with what the mount will hide, such as a prebuilt image's archives.
  2) mkfs.ext4 -q -L "$name" -d "$folder" "$device" ;;
  *) die "blkid cannot tell what is on $device, so it was left alone" ;;
esac
type=$(blkid --probe --usages filesystem --match-tag TYPE --output value "$device") || true
[[ $type ]] || die "$device holds something other than a file system, so it was left alone: wipe it or replace it"

if ! findmnt --fstab --mountpoint "$folder" >/dev/null; then
  # With nofail, a machine that has lost its volume still boots and answers over SSH.
  printf '\n%s %s %s defaults,nofail 0 2\n' "$device" "$folder" "$type" >>/etc/fstab
fi
systemctl daemon-reload
mountpoint --quiet "$folder" || mount "$folder"
