apiVersion: v2
name: rke2-cilium
version: 0.0.0
description: A stand-in for Cilium, made of flannel and kube-proxy. It enforces no network policy.
