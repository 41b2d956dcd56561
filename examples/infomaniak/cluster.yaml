# Three servers and one agent on Infomaniak Public Cloud.
name: demo
provider: infomaniak

access:
  # Open to the world, so that this file works as it is. Put your own address here, such as
  # 198.51.100.7. The Kubernetes API admits the same ranges, unless `api` gives others.
  ssh: [0.0.0.0/0]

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
