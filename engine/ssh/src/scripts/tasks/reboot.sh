#!/bin/bash
# Reboots, once. usage: reboot MARK
# shellcheck source-path=SCRIPTDIR
. prelude.sh

# It hides the mark, and the reboot takes it away.
pending=/run/rke2w/pending/$1

! has_mark "$1" || [[ -e $pending ]] || finish
mkdir -p "${pending%/*}"
touch "$pending"
set_mark "$1"
if [[ $(systemctl is-system-running) != stopping ]] && ! is_running rke2w-reboot.timer; then
  # In a moment, so that this answer gets out.
  systemd-run --quiet --collect --unit rke2w-reboot --on-active 2 --timer-property AccuracySec=100ms systemctl reboot
fi
waiting 'the machine to reboot'
