#!/bin/bash
# Installs NVIDIA's container toolkit and, if one is named, a driver.
# usage: install-gpu TOOLKIT[=VERSION] [DRIVER[=VERSION]]
set -euo pipefail

here=${0%/*}
toolkit=$1 driver=${2:-}
site=https://nvidia.github.io/libnvidia-container
key=/etc/apt/keyrings/nvidia-container-toolkit.asc

if [[ $driver ]] && ! "$here/install-packages" --check "$driver"; then
  # Asks for a reboot, which clears /run, so there is only one.
  touch /run/rke2w/fresh-driver
  "$here/install-packages" "$driver"
fi

if ! "$here/install-packages" --check "$toolkit"; then
  mkdir -p "${key%/*}"
  "$here/download" "$site/gpgkey" "$key"
  echo "deb [signed-by=$key] $site/stable/deb/\$(ARCH) /" >/etc/apt/sources.list.d/nvidia-container-toolkit.list
  if [[ $toolkit == *=* ]]; then
    # The toolkit needs its parts in its own version, and apt would pick their newest.
    printf 'Package: nvidia-container-toolkit* libnvidia-container*\nPin: version %s\nPin-Priority: 1001\n' \
      "${toolkit#*=}" >/etc/apt/preferences.d/nvidia-container-toolkit
  fi
  "$here/install-packages" "$toolkit"
fi

if ! PATH=/usr/local/nvidia/toolkit:$PATH command -v nvidia-container-runtime; then
  echo "$toolkit brought no nvidia-container-runtime: check gpu.toolkit_package" >&2
  exit 1
fi

# RKE2 declares the runtime itself, and a template that does so again breaks containerd.
rm -f /var/lib/rancher/rke2/agent/etc/containerd/config{,-v3}.toml.tmpl
