#!/bin/bash
# Deletes a Node, and the Secret with its password. usage: forget NODE
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. etcd.sh

node=$1

is_gone() {
  ask get node "$node" --ignore-not-found --output name
  [[ $answer != *"node/$node"* ]]
}

ask delete node "$node" --ignore-not-found --wait=false
until is_gone || ((SECONDS >= 8)); do sleep 1; done
if ! is_gone; then
  # RKE2's finalizer removes the server's etcd member. It never finishes for a server that never became a member.
  ask_etcd member list
  [[ $(members_in "$answer")$'\n' != *",$node"$'\n'* ]] || waiting "etcd to drop $node"
  ask patch node "$node" --type merge --patch '{"metadata":{"finalizers":null}}'
  waiting "the Node $node to go"
fi
ask --namespace kube-system delete secret "$node.node-password.rke2" --ignore-not-found
finish
