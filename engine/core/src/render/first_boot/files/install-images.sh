#!/bin/bash
# Downloads RKE2's image archives to FOLDER, or to where it imports them from.
# usage: install-images RELEASE_URL ARCH [FOLDER]
set -euo pipefail

release=$1 arch=$2
folder=${3:-/var/lib/rancher/rke2/agent/images}
# On the same file system, but not in that folder: RKE2 would import half an archive.
work=/var/lib/rancher/rke2/.rke2w-images

matches() { [[ -e $1 && $(sha256sum <"$1") == "$expected  -" ]]; }

trap 'rm -rf "$work"' EXIT
mkdir -p "$work" "$folder"
"${0%/*}/download" "$release/sha256sum-$arch.txt" "$work/sums"
for archive in rke2-images-{core,cilium}.linux-"$arch".tar.zst; do
  expected=$(awk -v name="$archive" '$2 == name { print $1 }' "$work/sums")
  ! matches "$folder/$archive" || continue
  "${0%/*}/download" "$release/$archive" "$work/$archive"
  matches "$work/$archive" || { echo "$archive does not match its checksum, so it was not installed" >&2; exit 1; }
  sync "$work/$archive"
  mv -f "$work/$archive" "$folder/$archive"
done
