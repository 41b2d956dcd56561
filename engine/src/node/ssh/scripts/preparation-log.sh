#!/bin/bash
# Prints the end of cloud-init's output, then that of the preparation.
set -euo pipefail

[[ ! -e /var/log/cloud-init-output.log ]] || tail --lines 10 /var/log/cloud-init-output.log
journalctl --quiet --no-pager --unit rke2w-prepare.service --lines 30 --output cat
