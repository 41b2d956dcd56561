# A network of the user's, with their bastion, and a provider that has options.
name: demo
provider: proxmox
image: debian-13-genericcloud-amd64.qcow2
access: { ssh: [198.51.100.7] }
network:
  existing: { network: vmbr0, subnet: 192.0.2.128/25 }
  addresses: [192.0.2.210-192.0.2.229]
  vip: 192.0.2.200
  gateway: 192.0.2.129
  dns_servers: [192.0.2.129]
  search_domains: [example.test]
bastion:
  host: bastion.example.test
  port: 2222
  user: ops
  host_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICHvkY2ltOZh44G7Eszgx16fhYDYmygggxnHEO+mFz1d ops@example.test
etcd_snapshots: { object_store: false }
provider_options: { vm_ids: 8000-8099 }
servers:
  - { name: server, count: 3, flavor: 2cpu-4gb, boot_volume: { size: 20, type: local-lvm } }
agents:
  - name: pool
    flavor: 4cpu-8gb
    boot_volume: { size: 40, type: local-lvm }
    provider_options: { vm_ids: 8100-8199 }
