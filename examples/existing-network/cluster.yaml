# A cluster with no public address, on a company's network, behind its bastion and its proxy.
# It plans offline as it is. To apply it, put in your own network, bastion and addresses, have your
# key in ssh-agent, and export CLUSTER_PROXY=http://USER:PASSWORD@HOST:PORT.
name: demo
provider: infomaniak

network:
  existing: { network: office, subnet: 10.20.0.0/24 }
  floating_ip: false

bastion:
  host: bastion.example.com   # its host key is read from ~/.ssh/known_hosts
  user: ops

access:
  # Put the bastion's address here, as the nodes see it.
  ssh: [YOUR_ADDRESS]
  trust_subnet: false         # the other machines on this network may not reach the nodes
  client_groups: [admin]      # for a CI runner in the same project

proxy:
  url: { env: CLUSTER_PROXY }
  no_proxy: [.example.com]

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
