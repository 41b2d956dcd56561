# Traefik as the ingress controller. Its Service gets a load balancer and a floating IP from the
# cloud controller: `kubectl -n traefik get service` shows the address.
name: demo
provider: infomaniak

access:
  # Open to the world, so that this file works as it is. Put your own address here, such as
  # 198.51.100.7. The Kubernetes API admits the same ranges, unless `api` gives others.
  ssh: [0.0.0.0/0]

manifests:
  - ./manifests

servers:
  - name: server
    count: 3
    zones: all
    flavor: a2-ram4-disk0
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }

agents:
  - name: pool
    count: 2
    flavor: a2-ram4-disk0
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }
