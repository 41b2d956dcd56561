#!/bin/bash
# Waits until a kubelet renews its Lease. usage: await-kubelet NODE SINCE_UNIX_SECONDS
# shellcheck source-path=SCRIPTDIR
. prelude.sh

node=$1 since=$2

ask --namespace kube-node-lease get lease "$node" --ignore-not-found --output 'jsonpath=renewed={.spec.renewTime}'
[[ $answer =~ renewed=([0-9][^[:space:]]+) ]] || waiting "the kubelet of $node to register"
(($(date --date "${BASH_REMATCH[1]}" +%s) >= since)) || waiting "the kubelet of $node to report"
finish
