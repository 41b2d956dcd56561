#!/bin/sh
# As RKE2's: kills every container, but leaves a VIP and others' static pod files.
systemctl stop rke2-server.service rke2-agent.service
systemctl kill --signal=KILL 'rke2-pod-*.service'
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler cloud-controller-manager kube-proxy; do
  rm -f "/var/lib/rancher/rke2/agent/pod-manifests/$pod.yaml"
done
