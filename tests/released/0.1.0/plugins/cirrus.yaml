# Run `make` first. Then `rke2w plan --offline` prices this from profile.c.
name: demo
provider: ./cirrus.wasm
access:
  ssh: [198.51.100.0/24]
servers:
  - { name: server, count: 3, flavor: c2-m4 }
agents:
  - { name: pool, count: 1, flavor: c4-m16 }
