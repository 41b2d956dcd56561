# Three servers behind a health-checked Elastic IP, and an agent behind a second Elastic IP.
name: demo
provider: exoscale
region: ch-gva-2

access:
  # Put the public address or the range that you connect from here. The Kubernetes API admits the
  # same, unless `api` gives others.
  ssh: [YOUR_ADDRESS]

# rke2w makes no bucket on Exoscale, so these snapshots are lost with the servers. For production,
# name a bucket under `s3` instead: docs/guides/snapshots.md says how.
etcd_snapshots: { object_store: false }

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
