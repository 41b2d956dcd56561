# Every key that one cluster can have at once. The other files have those that exclude one of these.
x-disk: &disk { size: 20, type: CEPH_1_perf1 }
x-resources: &resources
  requests: { cpu: 250m, memory: 512Mi }
  limits: { cpu: 2, memory: 2Gi }

name: demo
provider: infomaniak
region: dc3-a
image: Ubuntu 26.04 LTS Resolute Raccoon
image_prebuilt: false
system_user: ubuntu
rke2_version: v1.37.1+rke2r1
security_groups: true
protect: true
max_unavailable: 2
agent_removal_timeout: 5m
timeouts: { cloud: 5m, ssh: 5m, prepare: 30m, ready: 20m }
allow_hosts: [s3.example.test]
ssh: { authorized_keys: [files/ops.pub] }
key_pair: ops
tags: [production]
metadata: { team: platform }
containerd_template: files/containerd.toml.tmpl
cloud_config: { timezone: Europe/Zurich, packages: [open-iscsi], runcmd: [systemctl enable --now iscsid] }
cloud_credential: { id: 0123456789abcdef, secret: { env: CLUSTER_SECRET } }

access:
  ssh: [198.51.100.7]
  api: [198.51.100.0/24]
  nodeports: [203.0.113.0/24]
  client_groups: [admin]
  rules:
    - { to: agents, from: [192.0.2.0/24], protocol: udp, ports: 8000-8100 }

network:
  subnet: 192.168.64.0/22
  dns_servers: [192.0.2.53]
  external: ext-floating1
  floating_ip: true
  pod_cidr: 10.64.0.0/16
  service_cidr: 10.65.0.0/16

bastion:
  flavor: a1-ram2-disk0
  image: Ubuntu 26.04 LTS Resolute Raccoon
  system_user: ubuntu
  boot_volume: *disk

load_balancers:
  api:
    idle_timeout: 30m
    connect_timeout: 3s
    connection_limit: 5000
    health_check: { interval: 4s, timeout: 2s, retries: 2 }
  ingress:
    http_port: 30080
    https_port: 30443
    pools: [web]
    allow: [198.51.100.0/24]
    proxy_protocol: true
    floating_ip: true
    idle_timeout: 5m
    connect_timeout: 3s
    connection_limit: 20000
    health_check: { interval: 4s, timeout: 2s, retries: 2 }

servers:
  - name: server
    count: 3
    flavor: a2-ram4-disk0
    zones: all
    placement: apart
    boot_volume: *disk
    rke2_volume: *disk

agents:
  - name: web
    count: 2
    flavor: a4-ram16-disk0
    image: Ubuntu 26.04 LTS Resolute Raccoon
    image_prebuilt: true
    system_user: ops
    rke2_version: v1.36.4+rke2r1
    zones: [dc3-a-04, dc3-a-09]
    placement: prefer-apart
    floating_ips: true
    security_groups: [monitoring]
    key_pair: web
    tags: [web]
    metadata: { tier: web }
    labels: { tier: web }
    runtime_classes: [crun]
    rke2_config: { kubelet-arg: [max-pods=200] }
    kubelet_config: { maxPods: 200 }
    containerd_template: files/containerd.toml.tmpl
    cloud_config: { locale: C.UTF-8 }
    boot_volume: { size: 80 }
    data_volumes:
      - { name: data, size: 100, type: CEPH_1_perf1, mount: /mnt/data }
    partitions:
      root: 20
      extra:
        - { name: local, size: 30, mount: /mnt/local }
        - { name: raw }
  - name: gpu
    flavor: nvl4-a8-ram16-disk50-perf1
    taints: [{ key: nvidia.com/gpu, value: present, effect: NoSchedule }]
    gpu:
      enabled: true
      driver: { package: nvidia-driver-580, version: 580.95.05-0ubuntu1 }
      toolkit_package: nvidia-container-toolkit
      toolkit_version: 1.18.0-1
      runtime_class: nvidia

rke2_config: { etcd-expose-metrics: true }
rke2_config_files: [files/rke2.yaml]
additional_san: [api.example.test]
workloads_on_servers: true
kubelet_config: { shutdownGracePeriod: 60s, shutdownGracePeriodCriticalPods: 20s }
control_plane_resources:
  kube-apiserver: *resources
  kube-controller-manager: *resources
  kube-scheduler: *resources
  etcd: *resources
kube_proxy: true
gateway_api_crd: true
cilium_values: { encryption: { enabled: true } }
addons:
  openstack-cinder-csi: { version: 2.37.1, values: { logVerbosityLevel: 4 } }
load_balancer_settings: { monitor-delay: 10s }
storage_classes:
  - { name: standard, default: true, type: CEPH_1_perf1, reclaim_policy: Delete }
agent_daemonset_tolerations:
  - { key: nvidia.com/gpu, operator: Equal, value: present, effect: NoSchedule }
manifests:
  - path: files/app.yaml
    values: { DOMAIN: example.test, TOKEN: { env: APP_TOKEN }, OTHER: { file: files/secret } }

state:
  s3:
    endpoint: https://s3.example.test
    bucket: states
    folder: clusters
    region: us-east-1
    path_style: true
    ca_file: files/ca.pem
    access_key: { env: STATE_ACCESS_KEY }
    access_secret: { env: STATE_SECRET_KEY }

etcd_snapshots:
  schedule: 0 */6 * * *
  retention: 8
  state_copy: true
  s3:
    endpoint: https://s3.example.test
    bucket: backups
    folder: demo
    region: us-east-1
    path_style: true
    ca_file: files/ca.pem
    access_key: { env: S3_KEY }
    access_secret: { env: S3_SECRET }
    restore_access_key: { env: RESTORE_KEY }
    restore_access_secret: { env: RESTORE_SECRET }

proxy:
  url: { env: PROXY_URL }
  no_proxy: [example.test]
mirror:
  rke2: https://mirror.example.test/rke2
  images: true
  charts: oci://mirror.example.test/charts
  ca_file: files/ca.pem
registries:
  mirrors:
    registry.example.test:
      endpoint: [https://cache.example.test]
      rewrite: { "^(.*)": "mirror/$1" }
  configs:
    cache.example.test:
      auth: { username: pull, password: { env: REGISTRY_PASSWORD } }
      tls: { ca_file: files/ca.pem, cert_file: files/ca.pem, key_file: files/client.key }
    other.example.test:
      auth: { token: { env: REGISTRY_TOKEN } }
      tls: { insecure_skip_verify: true }
