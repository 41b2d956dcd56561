prefix               = "depot"
zone                 = "de-fra-1"
inventory_file       = "hosts.ini"
ssh_public_keys      = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ops"]
ssh_whitelist        = ["198.51.100.0/24"]
api_server_whitelist = ["203.0.113.0/24"]
nodeport_whitelist   = ["192.0.2.0/24"]
private_network_cidr = "10.30.0.0/24"

machines = {
  "master-0" = {
    node_type = "master"
    size      = "standard.medium"
    boot_disk = {
      image_name                = "Linux Ubuntu 24.04 LTS 64-bit"
      root_partition_size       = 30
      node_local_partition_size = 0
      ceph_partition_size       = 0
    }
  }
  "storage-0" = {
    node_type = "worker"
    size      = "Extra-large"
    boot_disk = {
      image_name                = "Linux Ubuntu 24.04 LTS 64-bit"
      root_partition_size       = 40
      node_local_partition_size = 20
      ceph_partition_size       = 100
    }
  }
  "worker-0" = {
    node_type = "worker"
    size      = "Large"
    boot_disk = {
      image_name                = "Linux Ubuntu 24.04 LTS 64-bit"
      root_partition_size       = 60
      node_local_partition_size = 0
      ceph_partition_size       = 0
    }
  }
  "worker-1" = {
    node_type = "worker"
    size      = "Large"
    boot_disk = {
      image_name                = "Linux Ubuntu 24.04 LTS 64-bit"
      root_partition_size       = 60
      node_local_partition_size = 0
      ceph_partition_size       = 0
    }
  }
}
