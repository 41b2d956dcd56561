#!/bin/bash
# Prints the end of cloud-init's output, then that of the preparation. usage: preparation-log LINES LINES
set -euo pipefail

[[ ! -e /var/log/cloud-init-output.log ]] || tail --lines "$1" /var/log/cloud-init-output.log
journalctl --quiet --no-pager --unit rke2w-prepare.service --lines "$2" --output cat
