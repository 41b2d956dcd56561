#!/bin/bash
# Prints what a server knows of the VIP, etcd and the add-ons, and skips whatever does not answer.
# usage: survey [VIP]
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. etcd.sh

timeout_seconds=5

[[ -z ${1:-} ]] || ! has_address "$1" || echo 'holds-vip'

if listing=$(etcdctl member list 2>/dev/null); then
  leader=$(leader_in "$(etcdctl endpoint status --write-out json 2>/dev/null)")
  members_in "$listing" | while IFS=, read -r id _ is_learner node; do
    is_leader=false
    [[ $(printf %x "0x$id") != "$leader" ]] || is_leader=true
    echo "member [\"$node\",$is_learner,$is_leader]"
  done
  [[ $(etcdctl alarm list 2>/dev/null) != *NOSPACE* ]] || echo 'etcd-full'
fi

# In each pair of fields, Deployments and StatefulSets have the first, and DaemonSets have the second.
workload='["{.metadata.annotations.meta\.helm\.sh/release-name}",[{.spec.replicas}{.status.desiredNumberScheduled}]'
workload+=',[{.status.availableReplicas}{.status.numberAvailable}]]'
job='["{.metadata.name}","{.status.conditions[?(@.type=="Complete")].status}"]'
if jobs=$(kubectl --namespace kube-system get jobs --output "jsonpath={range .items[*]}job $job"'{"\n"}{end}' 2>/dev/null) &&
  workloads=$(kubectl get deployments,daemonsets,statefulsets --all-namespaces --selector app.kubernetes.io/managed-by=Helm \
    --output "jsonpath={range .items[*]}workload $workload"'{"\n"}{end}' 2>/dev/null); then
  printf '%s\n' "$jobs" "$workloads"
fi
