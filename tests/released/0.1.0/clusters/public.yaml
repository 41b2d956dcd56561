# A public network, and each secret in a file.
x-secret: &secret { file: files/secret }
x-bucket: &bucket { endpoint: https://s3.example.test, bucket: backups, access_key: *secret, access_secret: *secret }

name: demo
provider: infomaniak
access: { ssh: [198.51.100.7] }
network: { public: true }
cloud_credential: { id: 0123456789abcdef, secret: *secret }
state: { s3: *bucket }
etcd_snapshots:
  s3:
    endpoint: https://s3.example.test
    bucket: backups
    access_key: *secret
    access_secret: *secret
    restore_access_key: *secret
    restore_access_secret: *secret
proxy: { url: *secret }
registries:
  configs:
    cache.example.test: { auth: { username: pull, password: *secret } }
    other.example.test: { auth: { token: *secret } }
servers:
  - { name: server, flavor: a2-ram4-disk20-perf1 }
agents:
  - name: gpu
    flavor: nvl4-a8-ram16-disk50-perf1
    gpu: { enabled: true, driver: { preinstalled: true } }
