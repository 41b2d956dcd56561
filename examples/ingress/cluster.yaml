# Traefik as the ingress controller. Its Service gets a load balancer and a floating IP from the
# cloud controller: `kubectl -n traefik get service` shows the address.
name: demo
provider: infomaniak

access:
  # Put the public address or the range that you connect from here. The Kubernetes API admits the
  # same, unless `api` gives others.
  ssh: [YOUR_ADDRESS]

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
