# Three servers behind a health-checked Elastic IP, and an agent behind a second Elastic IP.
name: demo
provider: exoscale
region: ch-gva-2

access:
  # Open to the world, so that this file works as it is. Put your own address here, such as
  # 198.51.100.7. The Kubernetes API admits the same ranges, unless `api` gives others.
  ssh: [0.0.0.0/0]

# Ports 80 and 443 of the agents, for an ingress controller that listens there.
load_balancers:
  ingress: true

servers:
  - name: server
    count: 3
    flavor: standard.medium
    boot_volume: { size: 20 }
    rke2_volume: { size: 20 }

agents:
  - name: pool
    count: 1
    flavor: standard.large
    boot_volume: { size: 50 }
