module "control" {
  source = "remche/rke2/proxmox"

  cluster_name       = "rack"
  server_ip_list     = [for host in range(21, 24) : cidrhost("192.0.2.0/24", host)]
  ipv4_gateway       = "192.0.2.1"
  ipv4_netmask       = 24
  network_bridge     = "vmbr1"
  dns_server_list    = ["192.0.2.1"]
  domain             = "rack.example.com"
  template_vm        = "9000"
  template_vm_node   = "pve1"
  system_user        = "ubuntu"
  datastore          = "ceph"
  snippets_datastore = "shared"
  pool               = "kubernetes"
  cpu_type           = "host"
  memory             = 4096
  disk_full_clone    = true
  ha                 = true
  tags               = ["Control"]
  random_vm_ids      = true
  random_vm_id_start = 8000
  random_vm_id_end   = 8099
  write_kubeconfig   = true
}

module "workers" {
  source = "remche/rke2/proxmox//modules/agent"

  node_config      = module.control.node_config
  name_prefix      = "work"
  ip_list          = ["192.0.2.31", "192.0.2.32"]
  node_name        = "pve2"
  template_vm      = "9000"
  template_vm_node = "pve1"
  cpu_cores        = 6
  memory           = 12800
  disk_size        = 80
}
