#!/bin/bash
# Runs the user's runcmd as cloud-init would: once, and with the status of its last command.
set -euo pipefail

patience=600
mark=/var/lib/rke2w/ran-commands

[[ ! -e $mark ]] || exit 0
set -a
# shellcheck source=/dev/null
[[ ! -e /etc/rke2w/egress.conf ]] || . /etc/rke2w/egress.conf
set +a

# Beforehand, so that a command which reboots does not do so for ever.
touch "$mark"
sync "$mark"
timeout --kill-after 10 "$patience" sh /etc/rke2w/runcmd && exit
status=$?
rm "$mark"
case $status in
  124 | 137) echo "your cloud_config.runcmd did not end in $patience s" >&2 ;;
  *) echo "your cloud_config.runcmd ended with status $status: its own words are above" >&2 ;;
esac
exit 1
