#!/bin/bash
# Reboots, once. usage: reboot KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh

# While this file exists, the idempotency key does not count as done. It is in /run, so the reboot removes it.
pending=/run/rke2w/pending/$1

! has_mark "$1" || [[ -e $pending ]] || finish
mkdir -p "${pending%/*}"
touch "$pending"
set_mark "$1"
if [[ $(systemctl is-system-running) != stopping ]] && ! is_running rke2w-reboot.timer; then
  # Delay the reboot, so that this script's answer reaches the engine.
  systemd-run --quiet --collect --unit rke2w-reboot --on-active 2 --timer-property AccuracySec=100ms systemctl reboot
fi
waiting 'the machine to reboot'
