"""What runs on a node besides RKE2: the kubelet, static pods, crictl and kube-vip."""
