#!/bin/bash
# Stops kube-vip, which gives up its lease and its address as it ends. usage: yield-vip ADDRESS
# shellcheck source-path=SCRIPTDIR
. prelude.sh

rm -f "$data/agent/pod-manifests/kube-vip.yaml"
while has_address "$1" && ((SECONDS < 15)); do sleep 0.5; done
# A kube-vip that was killed leaves the address on the interface.
pgrep --exact kube-vip >/dev/null || drop_address "$1"
! has_address "$1" || waiting "kube-vip to give up $1"
finish
