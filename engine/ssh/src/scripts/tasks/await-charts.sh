#!/bin/bash
# Waits for the Helm jobs of these releases, and for their workloads to roll out.
# usage: await-charts RELEASE...
# shellcheck source-path=SCRIPTDIR
. prelude.sh

(($# > 0)) || finish

# RKE2 checks its manifests every 15 seconds. Until it has, the previous jobs still show as complete.
ask --namespace kube-system get addons.k3s.cattle.io \
  --output 'jsonpath={range .items[*]}{.metadata.name} {.spec.checksum}{"\n"}{end}'
for path in "$data"/server/manifests/rke2w-{secret,chart}-*.yaml; do
  [[ -e $path ]] || continue
  addon=$(basename "$path" .yaml) checksum=$(sha256sum <"$path")
  grep --quiet --line-regexp --fixed-strings "$addon ${checksum%% *}" <<<"$answer" || waiting "RKE2 to apply $addon"
done

look_at_jobs() {
  local release
  ask --namespace kube-system get jobs --output \
    'jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Complete")].status} {.metadata.deletionTimestamp} {.metadata.uid}{"\n"}{end}'
  for release; do
    grep "^helm-install-$release True  " <<<"$answer" >/dev/null || waiting "the job helm-install-$release"
  done
  jobs=$(grep --fixed-strings --file <(printf 'helm-install-%s \n' "$@") <<<"$answer")
}

# RKE2 replaces a job a moment after its HelmChart changes, with no sign beforehand, so check twice.
look_at_jobs "$@"
earlier=$jobs
sleep 5
look_at_jobs "$@"
[[ $jobs == "$earlier" ]] || waiting 'a new Helm job'

# In each pair of fields, Deployments and StatefulSets have the first, and DaemonSets have the second.
columns='{.metadata.annotations.meta\.helm\.sh/release-name},{.kind} {.metadata.namespace}/{.metadata.name}'
columns+=',{.metadata.generation},{.status.observedGeneration},{.spec.replicas}{.status.desiredNumberScheduled}'
columns+=',{.status.replicas}{.status.currentNumberScheduled},{.status.updatedReplicas}{.status.updatedNumberScheduled}'
columns+=',{.status.availableReplicas}{.status.numberAvailable}'
ask get deployments,daemonsets,statefulsets --all-namespaces --selector app.kubernetes.io/managed-by=Helm \
  --output "jsonpath={range .items[*]}$columns"'{"\n"}{end}'
while IFS=, read -r release workload generation observed wanted present updated available; do
  [[ $release && " $* " == *" $release "* ]] || continue
  ((observed >= generation && present == updated && updated >= wanted && available >= wanted)) ||
    waiting "$workload to roll out: ${updated:-0} of ${wanted:-0} pods are new, and ${available:-0} available"
done <<<"$answer"
finish
