#!/bin/bash
# Grows the partition that is mounted at FOLDER to end GIB into its disk, and adds the partitions
# rke2w-NAME after it. One with no size takes the rest. Nothing is ever shrunk, moved or wiped.
# usage: partition-disk FOLDER GIB NAME=[GIB]...
set -euo pipefail
export LC_ALL=C

folder=$1 root_gib=$2
shift 2

die() { echo "$*, so the disk was left alone" >&2; exit 1; }

edit() { sfdisk --quiet --lock --no-reread --no-tell-kernel --wipe never --wipe-partitions never "$@" "$disk"; }

read -r type numbers < <(findmnt --noheadings --output FSTYPE,MAJ:MIN --mountpoint "$folder")
sys=$(readlink -f "/sys/dev/block/$numbers")
[[ $type == ext4 && -e $sys/partition ]] || die "partitions needs $folder to be ext4 on a plain partition"
root=/dev/${sys##*/} disk=/dev/$(basename "${sys%/*}")
table=$(sfdisk --dump "$disk" 2>/dev/null)
[[ $table == 'label: gpt'* ]] || die "partitions needs a GPT, and $disk has none"

# In the disk's own sectors. An end is the first sector after a partition.
mib=$((2 ** 20 / $(blockdev --getss "$disk")))
gib=$((1024 * mib))
disk_mib=$(($(blockdev --getsize64 "$disk") / 2 ** 20))
# The last MiB holds the GPT's backup.
limit=$(((disk_mib - 1) * mib))
root_end=$((root_gib * gib))

while read -r device start last name; do
  [[ $device != "$root" ]] || root_start=$start
  [[ $name == rke2w-* ]] || ((last < root_end)) ||
    die "$device already reaches past $root_gib GiB: raise partitions.root, or use an image that does not grow by itself"
done < <(sfdisk --quiet --list --output Device,Start,End,Name "$disk" 2>/dev/null | tail --lines +2)

new=() start=$root_end
for each; do
  name=rke2w-${each%=*} size=${each#*=}
  end=$((start + ${size:-1} * gib))
  ((end <= limit + mib)) || die "$name does not fit on a disk of $((disk_mib / 1024)) GiB"
  [[ $size ]] && ((end <= limit)) || end=$limit
  [[ $table == *"name=\"$name\""* ]] || new+=("start=$start, size=$((end - start)), type=linux, name=$name")
  start=$end
done

# An image's GPT ends where the image did.
edit --relocate gpt-bak-std
echo ",$((root_end - root_start))" | edit -N "$(<"$sys/partition")"
((${#new[@]} == 0)) || printf '%s\n' "${new[@]}" | edit --append
partx --update "$disk"
resize2fs "$root"
