#!/bin/bash
# Binds the kubelet's folder to one on the RKE2 volume, so that emptyDirs do not fill the boot disk.
set -euo pipefail

source=/var/lib/rancher/rke2/kubelet
target=/var/lib/kubelet

# The image or cloud_config has mounted something else there, or this script has run before.
! mountpoint --quiet "$target" || exit 0

if ! findmnt --fstab --mountpoint "$target" >/dev/null; then
  # A kept volume holds the pods, CSI mounts and CPU assignments of an earlier machine, which would mislead this kubelet.
  rm -rf --one-file-system "$source"
  mkdir -p "$target"
  cp -a "$target" "$source"
  # noauto: RKE2's unit mounts it, once the volume is there.
  # private,shared: CSI drivers need a shared mount, and their mounts must not appear under the source too.
  printf '\n%s %s none bind,noauto,private,shared 0 0\n' "$source" "$target" >>/etc/fstab
  systemctl daemon-reload
fi
mount "$target"
