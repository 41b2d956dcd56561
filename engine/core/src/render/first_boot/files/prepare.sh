#!/bin/bash
# Takes a fresh machine to where RKE2 only needs its files. Each stage can run again.
set -euo pipefail

here=${0%/*}
state=/var/lib/rke2w

stage() {
  echo "$1"
  echo "$1" >"$state/stage"
}

start_firewall() {
  stage 'starting the firewall'
  "$here/install-packages" ufw
  # Once rules are in force, the file may hold newer ones that nobody has confirmed.
  [[ -s $state/firewall.sha256 ]] || "$here/firewall" load
}

mkdir -p "$state" /run/rke2w
PACKAGES=() PARTITIONS=()
# shellcheck source=/dev/null
. /etc/rke2w/prepare.conf

stage 'checking the system'
# shellcheck source=/dev/null
. /etc/os-release
if [[ ${ID:-} != ubuntu && ${ID:-} != debian ]]; then
  echo "rke2w runs on Ubuntu and Debian, and this is ${PRETTY_NAME:-neither}: choose another image" >&2
  exit 1
fi
if [[ ! -e /sys/fs/cgroup/cgroup.controllers && ! ${ACCEPTS_CGROUP_V1:-} ]]; then
  echo "${PRETTY_NAME:-this image} boots with cgroup v1, on which the kubelet does not start:" \
    'choose Ubuntu 24.04, or another image that boots with cgroup v2' >&2
  exit 1
fi

if [[ ${PREBUILT:-} ]]; then
  "$here/check-image" "$RKE2_VERSION" ufw curl ca-certificates "${PACKAGES[@]}" \
    ${GPU_TOOLKIT:+"$GPU_TOOLKIT"} ${GPU_DRIVER:+"$GPU_DRIVER"}
fi

# As early as can be: an image without UFW must wait for its way out.
! "$here/install-packages" --check ufw || start_firewall

# Until then, root is as small as its image.
if [[ ${PARTITIONS[*]} ]]; then
  stage 'partitioning the boot disk'
  "$here/partition-disk" / "${PARTITIONS[@]}"
fi

if [[ ${AWAITS_EGRESS:-} ]]; then
  stage 'waiting for the proxy and mirror settings'
  SECONDS=0
  until [[ -e /etc/rke2w/egress.conf ]]; do
    ((SECONDS < 600)) || { echo 'they did not come in 600 s: rke2w apply brings them' >&2; exit 1; }
    sleep 1
  done
fi

[[ -s $state/firewall.sha256 ]] || start_firewall

stage 'installing packages'
"$here/install-packages" curl ca-certificates

if [[ -e /etc/rke2w/mounts ]]; then
  stage 'mounting volumes'
  bash -e /etc/rke2w/mounts
fi

if [[ ${PACKAGES[*]} ]]; then
  stage 'installing your cloud_config.packages'
  "$here/install-packages" "${PACKAGES[@]}"
fi

if [[ -e /etc/rke2w/runcmd ]]; then
  stage 'running your cloud_config.runcmd'
  "$here/run-commands"
fi

stage 'installing RKE2'
PREBUILT=${PREBUILT:-} "$here/install-rke2" "$RKE2_VERSION"

if [[ ${GPU_TOOLKIT:-} ]]; then
  stage 'installing the GPU driver and toolkit'
  "$here/install-gpu" "$GPU_TOOLKIT" "${GPU_DRIVER:-}"
  if [[ -e /run/rke2w/fresh-driver ]]; then
    stage 'rebooting to load the GPU driver'
    systemctl reboot
    exec sleep infinity
  fi
  stage 'checking the GPU'
  nvidia-smi --list-gpus || { echo 'the NVIDIA driver finds no GPU: check the flavor and gpu.driver' >&2; exit 1; }
fi

# A power cut must not keep the mark and lose the work.
sync --file-system "$state" /usr/local
touch "$state/prepared"
echo 'ready for RKE2'
