#!/bin/bash
# Makes the next host key, unless one is waiting, and prints its public half.
set -euo pipefail

next=/etc/ssh/rke2w_next_host_key

if [[ ! -e $next ]]; then
  rm -f "$next.new" "$next.new.pub"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$next.new"
  rm "$next.new.pub"
  sync "$next.new"
  mv "$next.new" "$next"
  # The engine is about to save this key as the node's.
  sync /etc/ssh
fi
echo "key $(ssh-keygen -y -f "$next")"
