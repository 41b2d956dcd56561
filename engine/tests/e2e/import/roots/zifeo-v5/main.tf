module "shop" {
  source  = "zifeo/rke2/openstack"
  version = "~> 5.2"

  name                = "shop"
  bootstrap           = false
  ssh_authorized_keys = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ops"]
  floating_pool       = "ext-floating1"
  rules_ssh_cidr      = ["198.51.100.0/24"]
  rules_k8s_cidr      = ["198.51.100.0/24", "203.0.113.7/32"]
  rules_server_server = [{ port = 2381, protocol = "tcp", name = "etcd-metrics" }]
  rules_server_agent  = [{ port = 0, protocol = "icmp" }]
  rules_agent_server  = [{ port = 9100, protocol = "tcp" }]
  rules_agent_agent   = [{ port = 7946, protocol = "udp" }]
  subnet_servers_cidr = "10.8.0.0/24"
  subnet_servers_vip  = "10.8.0.5"
  subnet_agents_cidr  = "10.8.1.0/24"
  subnet_lb_cidr      = "10.8.2.0/24"
  cluster_cidr        = "10.52.0.0/16"
  service_cidr        = "10.53.0.0/16"
  cni                 = "cilium"
  servers_firewall    = true
  vip_interface       = "ens3"
  lb_provider         = "amphora"
  additional_san      = ["k8s.example.com"]
  cluster_id          = 7
  manifests_folder    = "./manifests"

  servers = [
    for letter, zone in { a = "dc3-a-04", b = "dc3-a-09", c = "dc3-a-10" } : {
      name               = "control-${letter}"
      availability_zones = [zone]
      flavor_name        = "a2-ram4-disk0"
      image_name         = "Ubuntu 24.04 LTS Noble Numbat"
      system_user        = "ubuntu"
      boot_volume_size   = 12
      rke2_version       = "v1.31.4+rke2r1"
      rke2_volume_size   = 16
      rke2_volume_device = "/dev/sdb"
      rke2_config        = <<-YAML
        etcd-expose-metrics: true
        write-kubeconfig-mode: "0640"
        cloud-provider-name: external
      YAML
    }
  ]

  agents = [
    {
      name             = "web"
      nodes_count      = 2
      group_id         = "0c1e6f0a-5d0b-4a53-9d55-0e0a8f3f6b11"
      flavor_name      = "a4-ram16-disk0"
      image_name       = "Ubuntu 24.04 LTS Noble Numbat"
      system_user      = "ubuntu"
      boot_volume_size = 20
      boot_volume_type = "CEPH_1_perf1"
      rke2_version     = "v1.31.4+rke2r1"
      rke2_volume_size = 40
      rke2_volume_type = "CEPH_1_perf1"
      node_labels      = { tier = "web", public = "yes" }
    },
  ]

  s3_backup        = { endpoint = "", access_key = "", access_secret = "", bucket = "" }
  backup_schedule  = "30 2 * * *"
  backup_retention = 14

  kube_apiserver_resources          = { requests = { cpu = "250m", memory = "512Mi" } }
  kube_scheduler_resources          = { requests = { cpu = "50m" } }
  kube_controller_manager_resources = { requests = { cpu = "100m" } }
  etcd_resources                    = { limits = { memory = "1Gi" } }
  kube_proxy_resources              = { requests = { cpu = "50m" } }

  ff_autoremove_agent           = "90s"
  ff_native_backup              = true
  ff_write_kubeconfig           = true
  ff_wait_ready                 = true
  ff_with_kubeproxy             = true
  ff_infomaniak_sc              = true
  enable_cilium_encryption      = true
  enable_cilium_node_encryption = true

  identity_endpoint     = "https://api.pub1.infomaniak.cloud/identity"
  object_store_endpoint = "s3.pub1.infomaniak.cloud"
}

provider "openstack" {
  region    = "dc3-a"
  user_name = "deploy"
  password  = "never-printed-1"
}
