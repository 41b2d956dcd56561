#!/bin/bash
# Has the next start restart RKE2. usage: mark-needs-restart MARK
# shellcheck source-path=SCRIPTDIR
. prelude.sh

if ! has_mark "$1"; then
  touch /run/rke2w/needs-restart
  set_mark "$1"
fi
finish
