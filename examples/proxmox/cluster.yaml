# Three servers and two agents on a LAN, spread over the Proxmox hosts in turn. It plans offline as
# it is. To apply it, put in your own network, download the image to each host, and export
# PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN. docs/guides/clouds/proxmox.md says how.
name: demo
provider: proxmox
image: debian-13-genericcloud-amd64.qcow2   # or the name of a template

network:
  existing: { network: vmbr0, subnet: 192.0.2.128/25 }
  addresses: [192.0.2.210-192.0.2.229]      # outside DHCP's range
  vip: 192.0.2.200
  gateway: 192.0.2.129
  dns_servers: [192.0.2.129]

access:
  ssh: [YOUR_ADDRESS]                       # or your own network's range

# Proxmox has no object store, so these snapshots are lost with the servers. For production, name a
# bucket under `s3` instead: docs/guides/snapshots.md says how.
etcd_snapshots: { object_store: false }

provider_options:
  vm_ids: 8000-8099

servers:
  - name: server
    count: 3
    flavor: 2cpu-4gb
    boot_volume: { size: 10, type: local-lvm }
    rke2_volume: { size: 20, type: local-lvm }

agents:
  - name: pool
    count: 2
    flavor: 4cpu-8gb
    boot_volume: { size: 40, type: local-lvm }
