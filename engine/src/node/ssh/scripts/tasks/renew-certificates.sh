#!/bin/bash
# Stops RKE2 and sets its certificates aside, so that its next start makes new ones. usage: renew-certificates MARK
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

mark=$1

is_over() { has_mark "$mark"; }

work() {
  systemctl stop rke2-server.service rke2-agent.service
  timeout 300 "$rke2" certificate rotate
  set_mark "$mark"
}

carry_on renew-certificates 'the certificates to be renewed'
