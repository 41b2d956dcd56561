#!/bin/bash
# Deletes the Node of etcd's only member, because the Node has the provider ID of another machine.
# usage: reregister NODE
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

node=$1

is_over() {
  local id
  id=$(timeout_seconds=5 kubectl get node "$node" --ignore-not-found \
    --output 'jsonpath={.spec.providerID}' 2>/dev/null) || return
  if [[ $id ]]; then
    grep --quiet --word-regexp --fixed-strings "provider-id=$id" "$config.d/10-node.yaml"
  else
    # A kubelet registers its Node only at its start, so RKE2 must be stopped too.
    ! is_running rke2-server.service || return
  fi
}

is_api_up() { kubectl get --raw /readyz &>/dev/null; }

work() {
  is_api_up || systemctl --no-block restart rke2-server.service
  until is_api_up; do
    ((SECONDS < 900)) || die 'the Kubernetes API did not answer in 900 s: see journalctl -u rke2-server'
    sleep 1
  done
  # Stopping RKE2 leaves the API server and etcd running, but stops the controllers that would remove both along with
  # the Node.
  systemctl stop rke2-server.service
  [[ $(kubectl get node "$node" --ignore-not-found --output name) ]] || return 0
  kubectl patch node "$node" --type merge --patch '{"metadata":{"finalizers":null}}'
  kubectl delete node "$node" --ignore-not-found --wait=false
}

carry_on reregister 'its old Node to go'
