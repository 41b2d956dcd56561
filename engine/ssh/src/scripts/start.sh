#!/bin/bash
# Enables RKE2 and starts it, or restarts it if it is behind its files. usage: start server|agent
set -euo pipefail

unit=rke2-$1.service
behind=/run/rke2w/needs-restart

mkdir -p /run/rke2w
systemctl --quiet enable "$unit"

verb=start
if [[ -e $behind ]]; then
  verb=restart
  # A try with the old files must not leave its rejection among the new lines of the journal.
  if [[ $(systemctl is-active "$unit") == activating ]]; then
    systemctl stop "$unit"
    # After a try with an old token, this file makes RKE2 refuse the right one too. etcd has a copy.
    rm -f /var/lib/rancher/rke2/server/cred/passwd
  fi
fi
echo "$EPOCHREALTIME" >/run/rke2w/started
# The unit has no timeout, so a blocking start might never return.
systemctl --no-block "$verb" "$unit"
rm -f "$behind"
