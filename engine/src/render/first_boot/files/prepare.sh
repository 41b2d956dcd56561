#!/bin/bash
# Takes a fresh machine to where RKE2 only needs its files. Each stage can run again.
set -euo pipefail

here=${0%/*}
state=/var/lib/rke2w

stage() {
  echo "$1"
  echo "$1" >"$state/stage"
}

mkdir -p "$state" /run/rke2w
# shellcheck source=/dev/null
. /etc/rke2w/prepare.conf

stage 'checking the system'
# shellcheck source=/dev/null
. /etc/os-release
if [[ ${ID:-} != ubuntu && ${ID:-} != debian ]]; then
  echo "rke2w runs on Ubuntu and Debian, and this is ${PRETTY_NAME:-neither}: choose another image" >&2
  exit 1
fi

stage 'starting the firewall'
"$here/install-packages" ufw
# Once rules are in force, the file may hold newer ones that nobody has confirmed.
[[ -s $state/firewall.sha256 ]] || "$here/firewall" load

stage 'installing packages'
"$here/install-packages" curl ca-certificates

if ((${#DATA_DEVICES[@]})); then
  stage 'mounting the RKE2 volume'
  "$here/mount-data" "${DATA_DEVICES[@]}"
fi

stage 'installing RKE2'
"$here/install-rke2" "$RKE2_VERSION"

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
