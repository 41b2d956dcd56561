#!/bin/bash
# Grows file systems to their devices, once those are large enough. usage: grow NAME=GIB...
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

wanted=("$@")

# Prints the sysfs path of the block device that is mounted at the folder $1, if there is one.
mounted_from() {
  local numbers
  read -r numbers < <(findmnt --noheadings --output MAJ:MIN --mountpoint "$1")
  [[ ! -e /sys/dev/block/$numbers ]] || readlink -f "/sys/dev/block/$numbers"
}

grow() {
  local device=$1 type folder
  read -r type folder < <(findmnt --noheadings --first-only --output FSTYPE,TARGET --source "$device") || return 0
  case $type in
    ext[34]) resize2fs "$device" ;;
    xfs) xfs_growfs "$folder" ;;
    *) die "rke2w grows ext4 and XFS, and $folder is $type: grow it yourself" ;;
  esac
}

root=$(mounted_from /)
root_disk=$root
[[ ! -e $root/partition ]] || root_disk=${root%/*}

is_over() { has_just_ended; }

work() {
  local each
  for each in "${wanted[@]%=*}"; do
    if [[ $each != boot ]]; then
      grow "$(readlink -f "/dev/disk/rke2w/$each")"
    elif [[ $root ]]; then
      # growpart exits with 1 when there is no room to grow, as when a partition of the user's follows.
      [[ $root == "$root_disk" ]] || growpart "/dev/${root_disk##*/}" "$(<"$root/partition")" || (($? == 1))
      grow "/dev/${root##*/}"
    fi
  done
}

for each in "${wanted[@]}"; do
  name=${each%=*} gib=${each#*=}
  if [[ $name == boot ]]; then
    [[ $root ]] || continue
    disk=$root_disk
  else
    [[ -b /dev/disk/rke2w/$name ]] || die "this machine has no volume $name: check that it is attached"
    disk=/sys/dev/block/$(stat --dereference --format %Hr:%Lr "/dev/disk/rke2w/$name")
  fi
  # A virtio disk notices its new size by itself, but a SCSI disk needs a rescan.
  [[ ! -w $disk/device/rescan ]] || echo 1 >"$disk/device/rescan"
  # sysfs gives the size in units of 512 bytes, whatever the disk's sector size.
  (($(<"$disk/size") >= gib * 2 ** 21)) || waiting "the disk $name to have $gib GiB"
done
carry_on grow 'the file systems to grow'
