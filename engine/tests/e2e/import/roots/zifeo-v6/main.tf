module "lab" {
  source = "git::https://git.example.com/platform/cluster-module.git?ref=v6.0.1"

  name                       = "Lab_Two"
  floating_pool              = "public"
  rules_ssh_cidr             = ["198.51.100.7/32"]
  rules_k8s_cidr             = null
  dns_nameservers4           = ["192.0.2.53"]
  security_groups            = true
  ff_grow_from_single_server = false
  ff_lb_subnets_compat       = false
  ff_gateway_api_crd         = true
  kube_proxy                 = false
  agent_removal_timeout      = "5m"
  identity_endpoint          = "https://keystone.example.com:5000/v3"
  object_store_region        = "north"

  servers = [{
    name             = "server"
    flavor_name      = "m1.medium"
    image_name       = "ubuntu-26.04"
    system_user      = "ubuntu"
    boot_volume_size = 10
    rke2_version     = "v1.37.1+rke2r1"
    rke2_volume_size = 10
  }]

  agents = [
    {
      name             = "general"
      nodes_count      = 2
      flavor_name      = "m1.large"
      image_name       = "ubuntu-26.04"
      image_uuid       = "5b7f1c52-3f0e-4d0c-8f57-2f7c1d9e4a60"
      image_prebuilt   = true
      system_user      = "ubuntu"
      boot_volume_size = 20
      rke2_version     = "v1.37.1+rke2r1"
      rke2_volume_size = 30
      node_labels      = { sandbox = "true" }
      runtime_classes = {
        sandboxed = {
          handler      = "runsc"
          runtime_type = "io.containerd.runsc.v1"
        }
      }
    },
    {
      name             = "train"
      nodes_count      = 1
      flavor_name      = "g1.large"
      image_name       = "ubuntu-26.04"
      system_user      = "ubuntu"
      boot_volume_size = 40
      rke2_version     = "v1.37.1+rke2r1"
      rke2_volume_size = 100
      rke2_config      = yamlencode({ kubelet-arg = ["max-pods=40"], node-label = ["accelerator=l4"] })
      node_taints = [{
        key    = "dedicated"
        value  = "training"
        effect = "NoSchedule"
      }]
      gpu = {
        enabled         = true
        runtime_class   = true
        toolkit_package = "nvidia-container-toolkit"
        toolkit_version = "1.17.8-1"
        driver = {
          package      = "nvidia-driver-570"
          version      = "570.172.08-0ubuntu1"
          preinstalled = false
        }
      }
    },
  ]

  etcd_snapshots_in_object_store = false
  s3_backup = {
    endpoint              = "s3.example.com"
    bucket                = "etcd"
    region                = "north"
    retention             = 30
    access_key            = "never-printed-1"
    access_secret         = "never-printed-2"
    restore_access_key    = "never-printed-3"
    restore_access_secret = "never-printed-4"
  }

  storage_classes = [
    {
      name           = "fast"
      reclaim_policy = "Retain"
      default        = true
      parameters     = { type = "nvme", availability = "nova" }
    },
    { name = "scratch", reclaim_policy = "Delete" },
  ]
  agent_daemonset_tolerations = [{ key = "dedicated", operator = "Exists", tolerationSeconds = 60 }]

  cilium_values  = { encryption = { enabled = true, type = "wireguard" } }
  kubelet_config = <<-YAML
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
    maxPods: 150
  YAML

  registries = {
    mirrors = {
      "docker.io" = {
        endpoint = ["https://cache.example.com"]
        rewrite  = { "^(.*)" = "hub/$1" }
      }
    }
    configs = {
      "cache.example.com" = {
        auth = {
          username = "pull"
          password = "never-printed-5"
        }
        tls = { insecure_skip_verify = true }
      }
    }
  }
}
