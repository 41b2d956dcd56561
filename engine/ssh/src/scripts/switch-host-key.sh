#!/bin/bash
# Makes the offered key the only host key, and returns once sshd shows it.
# usage: switch-host-key PUBLIC_KEY
set -euo pipefail

read -r _ offered _ <<<"$1"
next=/etc/ssh/rke2w_next_host_key
current=/etc/ssh/ssh_host_ed25519_key

is_offered() { [[ -e $1 && $(ssh-keygen -y -f "$1") == *" $offered"* ]]; }

if is_offered "$next"; then
  mv -f "$next" "$current"
elif ! is_offered "$current"; then
  echo 'the node does not have the host key that it offered' >&2
  exit 1
fi
ssh-keygen -y -f "$current" >"$current.pub"
rm -f /etc/ssh/ssh_host_{dsa,ecdsa,rsa}_key{,.pub}
sync "$current.pub" /etc/ssh

# Open connections survive the reload. systemctl returns before sshd has read the key, hence the loop.
systemctl try-reload-or-restart ssh.service
until [[ $(ssh-keyscan -T 5 -t ed25519 127.0.0.1 2>/dev/null) == *" $offered"* ]]; do
  ((SECONDS < 20)) || { echo 'sshd does not show its new host key: see journalctl -u ssh' >&2; exit 1; }
  sleep 0.5
done
