module "control" {
  source = "remche/rke2/openstack"

  cluster_name             = "campus"
  nodes_count              = 3
  flavor_name              = "m1.medium"
  image_name               = "ubuntu-24.04"
  system_user              = "ubuntu"
  public_net_name          = "provider"
  nodes_net_cidr           = "10.20.0.0/24"
  dns_servers              = ["192.0.2.53"]
  dns_domain               = "campus.example.com."
  availability_zones       = ["east", "west"]
  server_group_affinity    = "anti-affinity"
  instance_tags            = ["control"]
  boot_from_volume         = true
  boot_volume_type         = "ssd"
  ssh_keypair_name         = "ops"
  ssh_key_file             = "~/.ssh/ops"
  use_ssh_agent            = false
  write_kubeconfig         = true
  output_kubernetes_config = true
  nodes_config_drive       = true
  user_data_file           = "user-data.yaml"
  do_upgrade               = true
  rke2_version             = "v1.36.4+rke2r1"
  additional_san           = ["campus.example.com"]
  additional_configs_path  = "./configs"
  containerd_config_file   = filebase64("config.toml.tmpl")
  proxy_url                = "http://campus:never-printed-1@proxy.example.com:3128"
  no_proxy                 = [".example.com"]
  registries_conf          = base64gzip(yamlencode({ mirrors = { "docker.io" = { endpoint = ["https://cache.example.com"] } } }))
  manifests_gzb64          = { cinder-csi-plugin = base64gzip("kind: HelmChart") }

  secgroup_rules = [
    { source = "198.51.100.0/24", protocol = "tcp", port = 22 },
    { source = "203.0.113.0/24", protocol = "tcp", port = 6443 },
    {
      source   = "0.0.0.0/0"
      protocol = "tcp"
      port     = 443
    },
  ]

  rke2_config = <<-YAML
    node-taint: ["CriticalAddonsOnly=true:NoExecute"]
    cni: calico
    cluster-cidr: 10.60.0.0/16
    etcd-s3: true
    etcd-s3-endpoint: s3.example.com
    etcd-s3-bucket: etcd
    etcd-s3-folder: campus
    etcd-s3-access-key: never-printed-2
    etcd-s3-secret-key: ${var.s3_secret}
  YAML
}

module "edge" {
  source = "remche/rke2/openstack//modules/agent"

  node_config        = module.control.node_config
  name_prefix        = "edge"
  nodes_count        = "1"
  flavor_name        = "m1.small"
  image_id           = "5b7f1c52-3f0e-4d0c-8f57-2f7c1d9e4a60"
  assign_floating_ip = true
  rke2_version       = "v1.36.4+rke2r1"
  rke2_config        = "node-label: [role=edge]"
}

module "workers" {
  source   = "remche/rke2/openstack//modules/agent"
  for_each = { small = 2, large = 1 }

  node_config      = module.control.node_config
  name_prefix      = each.key
  nodes_count      = each.value
  flavor_name      = "m1.${each.key}"
  image_name       = "ubuntu-24.04"
  boot_from_volume = true
  boot_volume_size = 60
  rke2_version     = "v1.36.4+rke2r1"
}

variable "s3_secret" {}

resource "openstack_dns_recordset_v2" "api" {}
