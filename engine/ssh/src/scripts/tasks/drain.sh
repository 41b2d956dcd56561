#!/bin/bash
# Makes one short attempt to drain a node. If pods remain, it prints them and all PodDisruptionBudgets.
# usage: drain NODE [KUBECTL_OPTION]
# shellcheck source-path=SCRIPTDIR
. prelude.sh

node=$1
options=(--ignore-daemonsets --delete-emptydir-data --force --timeout 10s "${@:2}")

ask get node "$node" --ignore-not-found --output 'jsonpath=ready={.status.conditions[?(@.type=="Ready")].status}'
[[ $answer == *ready=* ]] || finish
# On a node that is not Ready, no kubelet confirms that a pod has ended.
[[ $answer == *ready=True* ]] || options+=(--skip-wait-for-delete-timeout 30)

! outcome=$(timeout_seconds=15 kubectl drain "$node" "${options[@]}" 2>&1) || finish

# Each line is valid JSON, because objects that may be missing are in brackets.
pod='["{.metadata.namespace}","{.metadata.name}","{.metadata.ownerReferences[*].kind}"'
pod+=',"{.metadata.deletionTimestamp}",[{.metadata.labels}]]'
budget='["{.metadata.namespace}","{.metadata.name}",[{.spec.selector}]]'
timeout_seconds=5
ask get pods --all-namespaces --field-selector "spec.nodeName=$node" \
  --output "jsonpath={range .items[*]}pod $pod"'{"\n"}{end}'
echo "$answer"
ask get poddisruptionbudgets --all-namespaces --output "jsonpath={range .items[*]}budget $budget"'{"\n"}{end}'
echo "$answer"
waiting "the drain${outcome:+: ${outcome##*$'\n'}}"
