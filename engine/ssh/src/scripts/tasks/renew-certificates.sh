#!/bin/bash
# Stops RKE2 and sets its certificates aside, so that its next start makes new ones. usage: renew-certificates KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh
. etcd.sh

mark=$1

is_over() { has_mark "$mark"; }

kube_vip_process() {
  local container
  container=$(crictl ps --quiet --state running --name '^kube-vip$' --label io.kubernetes.pod.namespace=kube-system)
  [[ $container ]] && crictl inspect --output go-template --template '{{.info.pid}}' "${container%%$'\n'*}"
}

work() {
  local process
  process=$(kube_vip_process 2>/dev/null) || process=0
  systemctl stop rke2-server.service rke2-agent.service
  # kube-vip reads its certificate only at its start. SIGKILL makes it leave the VIP in place, which SSH may be using.
  ((process == 0)) || kill -KILL "$process" || true
  timeout 300 "$rke2" certificate rotate
  set_mark "$mark"
}

carry_on renew-certificates 'the certificates to be renewed'
