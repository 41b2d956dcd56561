#!/bin/bash
# Prints the cluster's Nodes, its applied manifests and the CA at the control-plane endpoint. Prints nothing while the
# Kubernetes API does not answer.
# usage: inspect-cluster ADDRESS:PORT
set -euo pipefail

kubectl=/var/lib/rancher/rke2/bin/kubectl
kubeconfig=/etc/rancher/rke2/rke2.yaml

# RKE2 writes both files at its first start.
[[ -e $kubectl && -e $kubeconfig ]] || exit 0

# Each line is valid JSON, because fields that may be missing are in quotes or brackets.
columns='{range .items[*]}node ["{.metadata.name}"'
columns+=',"{.status.conditions[?(@.type=="Ready")].status}"'
columns+=',"{.status.conditions[?(@.type=="EtcdIsVoter")].status}"'
columns+=',"{.spec.unschedulable}","{.status.nodeInfo.kubeletVersion}","{.spec.providerID}"'
columns+=',[{.metadata.labels}],[{.spec.taints}]]{"\n"}{end}'

is_admin_expired() {
  [[ $(awk '$1 == "client-certificate-data:" { print $2 }' "$kubeconfig" | base64 --decode |
    openssl x509 -checkend 0 2>/dev/null) == 'Certificate will expire' ]]
}

# The request timeout is for each request, and kubectl tries discovery several times.
if ! answer=$(timeout 20 "$kubectl" --kubeconfig "$kubeconfig" --request-timeout 10s \
  get nodes --output "jsonpath=$columns" 2>&1); then
  incurable='[Pp]ermission denied|must be logged in|error loading config file'
  # Expired certificates are not an error here, as an error would keep the engine from renewing them.
  [[ $answer =~ $incurable ]] && ! is_admin_expired || exit 0
  echo "$answer" >&2
  exit 1
fi
echo 'api'
echo "$answer"

# RKE2 sets the checksum once a file has been applied. Just after the bootstrap, the Addon kind does not exist yet.
timeout 20 "$kubectl" --kubeconfig "$kubeconfig" --request-timeout 10s --namespace kube-system get addons.k3s.cattle.io \
  --output 'jsonpath={range .items[*]}manifest {.metadata.name} {.spec.checksum}{"\n"}{end}' 2>/dev/null || true

# --insecure is safe here, as the engine compares this hash with that of the cluster's own CA.
if ca=$(curl --silent --fail --insecure --globoff --noproxy '*' --max-time 3 "https://$1/cacerts" | sha256sum); then
  echo "vip-ca $ca"
fi
