#!/bin/bash
# Enables RKE2 and starts it, or restarts it if it needs to load a new configuration.
# usage: start server|agent
set -euo pipefail

unit=rke2-$1.service
needs_restart=/run/rke2w/needs-restart

mkdir -p /run/rke2w
systemctl --quiet enable "$unit"

verb=start
if [[ -e $needs_restart ]]; then
  verb=restart
  # Stop a start that uses the old files first, so that its errors do not appear among the new lines of the journal.
  if [[ $(systemctl is-active "$unit") == activating ]]; then
    systemctl stop "$unit"
    # After a start with an old token, this file makes RKE2 refuse the right token too. etcd has a copy of the file.
    rm -f /var/lib/rancher/rke2/server/cred/passwd
  fi
fi
echo "$EPOCHREALTIME" >/run/rke2w/started
# The unit has no timeout, so a blocking start might never return.
systemctl --no-block "$verb" "$unit"
rm -f "$needs_restart"
