#!/bin/bash
# Records that RKE2 needs a restart, which the next run of start.sh performs.
# usage: mark-needs-restart KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh

if ! has_mark "$1"; then
  touch /run/rke2w/needs-restart
  set_mark "$1"
fi
finish
