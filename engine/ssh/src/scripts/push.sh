#!/bin/bash
# Installs the files in the tar on standard input. The tar's entry `index` has a line for each other entry: ENTRY MODE
# OWNER PATH.
# usage: push [--needs-restart]
set -euo pipefail

pushed=/var/lib/rke2w/pushed
agent_folder=/var/lib/rancher/rke2/agent

make_parents() {
  local owner=$1 folder=$2
  if [[ -d $folder ]]; then
    return
  elif [[ $owner != root ]]; then
    (umask 077 && setpriv --reuid "$owner" --regid "$(id -g "$owner")" --clear-groups mkdir -p "$folder")
  elif [[ $folder/ == /var/lib/rancher/rke2/server/* ]]; then
    # Use the modes that RKE2 would give these folders.
    mkdir -p /var/lib/rancher/rke2
    (umask 077 && mkdir -p "$folder")
  else
    mkdir -p "$folder"
  fi
}

umask 022
mkdir -p /run/rke2w "${pushed%/*}"
# The work folder is in memory, and only root can read it. Nothing is installed until the whole tar has arrived.
work=$(mktemp --directory /run/rke2w/push.XXXXXX)
trap 'rm -rf "$work"' EXIT
tar --extract --touch --file - --directory "$work"

exec 9>/run/rke2w/push.lock
flock --wait 60 9 || { echo 'another push is still running' >&2; exit 1; }

[[ ${1:-} != --needs-restart ]] || touch /run/rke2w/needs-restart
touch "$pushed"
cut --delimiter ' ' --fields 4- "$work/index" | sort --unique - "$pushed" >"$pushed.new"
sync "$pushed.new"
mv -f "$pushed.new" "$pushed"

# RKE2 writes the registries' passwords to a world-readable file in this folder, and restricts the folder's mode only if
# it creates the folder itself. So every push restricts it.
if [[ -d $agent_folder ]] || grep --quiet --fixed-strings " $agent_folder/" "$work/index"; then
  mkdir -p "$agent_folder"
  chmod 750 "$agent_folder"
fi

reload=''
while read -r member mode owner path; do
  # The partial file is a dotfile, as RKE2 applies every other file that appears in its manifests folder.
  partial=${path%/*}/.${path##*/}.partial
  make_parents "$owner" "${path%/*}/"
  (umask 077 && install -m "$mode" -o "$owner" -g "$(id -g "$owner")" "$work/$member" "$partial")
  sync "$partial"
  # The setting is loaded before the rename, so that a node which reports the file also has it in force.
  [[ $path != /etc/sysctl.d/60-rke2w-apparmor.conf ]] || /usr/lib/systemd/systemd-sysctl "$partial"
  mv -fT "$partial" "$path"
  [[ $path != */systemd/system/* ]] || reload=yes
done <"$work/index"
[[ -z $reload ]] || systemctl daemon-reload
