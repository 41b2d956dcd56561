# A cluster to try the provider with.
name: trial
provider: ./sea.wasm
network: { public: true }
access:
  ssh: [198.51.100.0/24] # Put your own address here.
servers:
  - { name: server, count: 1, flavor: small }
agents:
  - { name: pool, count: 1, flavor: large }
