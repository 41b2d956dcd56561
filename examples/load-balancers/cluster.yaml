# One load balancer in front of the API, and one in front of the Traefik that comes with RKE2, which
# listens on ports 80 and 443 of each agent. `rke2w output` shows both addresses.
name: demo
provider: infomaniak

access:
  # Put the public address or the range that you connect from here. The Kubernetes API admits the
  # same, unless `api` gives others.
  ssh: [YOUR_ADDRESS]

load_balancers:
  api: true
  ingress:
    pools: [web]
    idle_timeout: 5m
    connection_limit: 20000
    health_check: { interval: 5s, timeout: 3s, retries: 2 }

rke2_config:
  ingress-controller: traefik

servers:
  - name: server
    count: 3
    zones: all
    flavor: a2-ram4-disk0
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }

agents:
  - name: web
    count: 2
    flavor: a2-ram4-disk0
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }
