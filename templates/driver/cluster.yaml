# A cluster to try the provider with.
name: trial
provider: ./my-cloud.wasm
network: { public: true }
# This provider has no security groups and no object store, and a new cluster must accept that.
security_groups: false
etcd_snapshots: { object_store: false }
access:
  ssh: [198.51.100.0/24] # Put your own address here.
servers:
  - { name: server, count: 1, flavor: small }
agents:
  - { name: pool, count: 1, flavor: large }
