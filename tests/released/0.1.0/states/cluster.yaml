# What the states beside it were built from. It has each setting that a node's record keeps.
name: demo
access: { ssh: [198.51.100.0/24] }
kube_proxy: true
rke2_config: { cluster-domain: example.test }
bastion: { flavor: a2-ram4-disk0, boot_volume: { size: 6 } }
storage_classes: [{ name: standard, default: true }]
cloud_config: { timezone: UTC, packages: [open-iscsi], runcmd: [date] }
tags: [production]
metadata: { team: platform }
servers:
  - { name: server, count: 3, flavor: a2-ram4-disk0, zones: all, boot_volume: { size: 6 }, rke2_volume: { size: 8 } }
agents:
  - name: pool
    flavor: nvl4-a8-ram16-disk0
    system_user: ops
    image_prebuilt: true
    placement: prefer-apart
    labels: { tier: web }
    taints: ["tier=web:PreferNoSchedule"]
    gpu: { enabled: true, driver: { version: 580.95.05-0ubuntu1 } }
    boot_volume: { size: 80, type: CEPH_1_perf1 }
    data_volumes: [{ name: data, size: 10, mount: /mnt/data }, { name: osd, size: 10 }]
    partitions: { root: 20, extra: [{ name: local, size: 30, mount: /mnt/local }, { name: raw }] }
