# The cloud resources of an RKE2 cluster, as a Terraform user would declare them: the baseline
# for rke2w's benchmarks. It installs nothing on the machines.

terraform {
  required_providers {
    # machines.py puts it there.
    openstack = { source = "bench.invalid/local/openstack" }
  }
}

variable "agents" { default = 3 }

locals {
  vip = "192.168.42.4"
  nodes = merge(
    { for n in range(1, 4) : "peer-server-${n}" => "server" },
    { for n in range(1, var.agents + 1) : "peer-pool-${n}" => "agent" },
  )
  flavors = { server = "a2-ram4-disk0", agent = "a1-ram2-disk0" }
  admitted = {
    server = ["tcp/22", "tcp/2379", "tcp/2380", "tcp/4240", "tcp/6443", "tcp/9345", "tcp/10250", "udp/8472"]
    agent  = ["tcp/22", "tcp/4240", "tcp/10250", "udp/8472"]
  }
  rules = toset(flatten([for role, ports in local.admitted : formatlist("%s/%s", role, ports)]))
}

data "openstack_networking_network_v2" "public" { name = "ext-floating1" }
data "openstack_images_image_v2" "os" { name = "Ubuntu 24.04 LTS Noble Numbat" }

resource "openstack_networking_network_v2" "cluster" { name = "peer" }

resource "openstack_networking_subnet_v2" "nodes" {
  network_id = openstack_networking_network_v2.cluster.id
  cidr       = "192.168.42.0/23"
  allocation_pool {
    start = "192.168.42.10"
    end   = "192.168.43.250"
  }
}

resource "openstack_networking_router_v2" "gateway" {
  name                = "peer"
  external_network_id = data.openstack_networking_network_v2.public.id
}

resource "openstack_networking_router_interface_v2" "nodes" {
  router_id = openstack_networking_router_v2.gateway.id
  subnet_id = openstack_networking_subnet_v2.nodes.id
}

resource "openstack_networking_secgroup_v2" "role" {
  for_each = local.admitted
  name     = "peer-${each.key}"
}

resource "openstack_networking_secgroup_rule_v2" "ingress" {
  for_each          = local.rules
  security_group_id = openstack_networking_secgroup_v2.role[split("/", each.key)[0]].id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = split("/", each.key)[1]
  port_range_min    = split("/", each.key)[2]
  port_range_max    = split("/", each.key)[2]
  remote_ip_prefix  = openstack_networking_subnet_v2.nodes.cidr
}

resource "openstack_networking_port_v2" "vip" {
  network_id = openstack_networking_network_v2.cluster.id
  fixed_ip {
    subnet_id  = openstack_networking_subnet_v2.nodes.id
    ip_address = local.vip
  }
}

resource "openstack_networking_floatingip_v2" "api" {
  pool       = data.openstack_networking_network_v2.public.name
  port_id    = openstack_networking_port_v2.vip.id
  depends_on = [openstack_networking_router_interface_v2.nodes]
}

resource "openstack_networking_port_v2" "node" {
  for_each           = local.nodes
  name               = each.key
  network_id         = openstack_networking_network_v2.cluster.id
  security_group_ids = [openstack_networking_secgroup_v2.role[each.value].id]
  fixed_ip { subnet_id = openstack_networking_subnet_v2.nodes.id }

  dynamic "allowed_address_pairs" {
    for_each = each.value == "server" ? [local.vip] : []
    content { ip_address = allowed_address_pairs.value }
  }
}

resource "openstack_compute_instance_v2" "node" {
  for_each     = local.nodes
  name         = each.key
  flavor_name  = local.flavors[each.value]
  config_drive = true
  user_data    = "#cloud-config\n"
  network { port = openstack_networking_port_v2.node[each.key].id }

  block_device {
    source_type           = "image"
    uuid                  = data.openstack_images_image_v2.os.id
    destination_type      = "volume"
    volume_size           = 6
    boot_index            = 0
    delete_on_termination = true
  }

  block_device {
    source_type           = "blank"
    destination_type      = "volume"
    volume_size           = 8
    boot_index            = -1
    delete_on_termination = true
  }
}
