#!/bin/bash
# Disables and stops RKE2, with the containers that outlive it. usage: halt [VIP]
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

vip=${1:-}
units=(rke2-server.service rke2-agent.service)

is_over() {
  has_just_ended || return
  local unit
  for unit in "${units[@]}"; do
    ! is_running "$unit" && ! systemctl --quiet is-enabled "$unit" 2>/dev/null || return
  done
}

work() {
  if [[ -x $rke2 ]]; then
    systemctl disable --now "${units[@]}"
    /usr/local/bin/rke2-killall.sh
  fi
  [[ -z $vip ]] || drop_address "$vip"
}

carry_on halt 'RKE2 and its containers to stop'
