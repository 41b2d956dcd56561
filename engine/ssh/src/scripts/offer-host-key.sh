#!/bin/bash
# Generates the node's next host key, unless it exists already, and prints its public key.
set -euo pipefail

next=/etc/ssh/rke2w_next_host_key

if [[ ! -e $next ]]; then
  rm -f "$next.new" "$next.new.pub"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$next.new"
  rm "$next.new.pub"
  sync "$next.new"
  mv "$next.new" "$next"
  # The key must be on disk before the engine records it in the state.
  sync /etc/ssh
fi
echo "key $(ssh-keygen -y -f "$next")"
