# shellcheck shell=sh
# RKE2 keeps its tools off the PATH, and the files that they need are root's alone.
kubectl() { sudo /var/lib/rancher/rke2/bin/kubectl --kubeconfig /etc/rancher/rke2/rke2.yaml "$@"; }
crictl() { sudo /var/lib/rancher/rke2/bin/crictl --config /var/lib/rancher/rke2/agent/etc/crictl.yaml "$@"; }
