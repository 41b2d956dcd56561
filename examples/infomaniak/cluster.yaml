# Three servers and one agent on Infomaniak Public Cloud.
name: demo
provider: infomaniak

access:
  # Put the public address or the range that you connect from here. The Kubernetes API admits the
  # same, unless `api` gives others.
  ssh: [YOUR_ADDRESS]

servers:
  - name: server
    count: 3
    flavor: a2-ram4-disk0
    zones: all
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }

agents:
  - name: pool
    count: 1
    flavor: a4-ram16-disk0
    boot_volume: { size: 10 }
    rke2_volume: { size: 20 }
