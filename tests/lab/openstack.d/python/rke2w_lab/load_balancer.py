"""Octavia networking with two real Neutron ports a balancer: its VIP, and its amphora's own."""

import functools
from typing import Any

from octavia.network import base, data_models
from octavia.network.drivers.neutron.allowed_address_pairs import AllowedAddressPairsDriver
from octavia.network.drivers.noop_driver.driver import NoopNetworkDriver

# Marks the id of an imaginary amphora port; the id of its network follows.
AMPHORA_PORT = "amphora-on-"

# Octavia makes a driver for every task, and each new one would list Neutron's extensions.
neutron_driver = functools.cache(AllowedAddressPairsDriver)


class NetworkDriver(NoopNetworkDriver):
    def __init__(self) -> None:
        super().__init__()
        self.neutron = neutron_driver()

    def allocate_vip(self, load_balancer: Any) -> Any:
        vip, additional = self.neutron.allocate_vip(load_balancer)
        ports, device = self.neutron.network_proxy, f"amphora-{vip.port_id}"
        # The bridge finds this port by its device, and calls the members from its address.
        if not list(ports.ports(device_id=device)):
            ports.create_port(
                name=f"octavia-lb-vrrp-{load_balancer.id}",
                network_id=vip.network_id,
                fixed_ips=[{"subnet_id": vip.subnet_id}],
                device_id=device,
                security_group_ids=[],
            )
        return vip, additional

    def deallocate_vip(self, vip: Any) -> None:
        for own in self.neutron.network_proxy.ports(device_id=f"amphora-{vip.port_id}"):
            self.neutron.delete_port(own.id)
        try:
            port = self.neutron.get_port(vip.port_id)
        except base.PortNotFound:
            return
        # A port that the user supplied is theirs to delete.
        if port.device_owner == "Octavia":
            self.neutron.delete_port(port.id)

    def get_network(self, network_id: str, context: Any = None) -> Any:
        return self.neutron.get_network(network_id, context=context)

    def get_subnet(self, subnet_id: str, context: Any = None) -> Any:
        return self.neutron.get_subnet(subnet_id, context=context)

    def plug_network(self, compute_id: str, network_id: str) -> Any:
        return data_models.Interface(network_id=network_id, port_id=AMPHORA_PORT + network_id)

    def plug_fixed_ip(self, port_id: str, subnet_id: str, ip_address: str | None = None) -> Any:
        return self.get_port(port_id)

    def get_port(self, port_id: str, context: Any = None) -> Any:
        if port_id.startswith(AMPHORA_PORT):
            return data_models.Port(id=port_id, network_id=port_id.removeprefix(AMPHORA_PORT))
        return self.neutron.get_port(port_id, context=context)

    def get_network_ip_availability(self, network: Any) -> Any:
        return self.neutron.get_network_ip_availability(network)
