name: demo
provider: infomaniak
access: { ssh: [198.51.100.7] }
servers: [{ name: server, flavor: a2-ram4-disk20-perf1 }]
agents: [{ name: pool, flavor: a2-ram4-disk20-perf1 }]
registries:
  mirrors:
    docker.io: { endpoint: ["cache.example.test:5000"] }
  configs:
    cache.example.test:5000:
      auth: { auth: { env: REGISTRY_AUTH } }
    other.example.test:
      auth: { identity_token: { env: REGISTRY_TOKEN } }
    third.example.test:
      auth: { auth: { file: registry-login } }
    fourth.example.test:
      auth: { identity_token: { file: registry-token } }
