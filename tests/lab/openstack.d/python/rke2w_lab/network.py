"""An ML2 mechanism driver that wires nothing but reports statuses as a backend would."""

from typing import Any

import eventlet
from neutron_lib import constants, context
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.exceptions import l3 as l3_exceptions
from neutron_lib.plugins import constants as plugins
from neutron_lib.plugins import directory
from neutron_lib.plugins.ml2 import api

ROUTER_PORT_OWNERS = (constants.DEVICE_OWNER_ROUTER_INTF, constants.DEVICE_OWNER_ROUTER_GW)
# Statuses change after the API has answered, as they do on a real cloud.
STATUS_DELAY_SECONDS = 0.5


class Driver(api.MechanismDriver):
    def initialize(self) -> None:
        for event in (events.AFTER_CREATE, events.AFTER_UPDATE):
            registry.subscribe(_floating_ip_changed, resources.FLOATING_IP, event)

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def bind_port(self, port_context: Any) -> None:
        port_context.set_binding(
            port_context.segments_to_bind[0][api.ID],
            portbindings.VIF_TYPE_OVS,
            {portbindings.CAP_PORT_FILTER: True},
            status=constants.PORT_STATUS_ACTIVE,
        )

    def create_port_postcommit(self, port_context: Any) -> None:
        port = port_context.current
        if port["device_owner"] in ROUTER_PORT_OWNERS and port["status"] == "DOWN":
            eventlet.spawn_after(STATUS_DELAY_SECONDS, _activate_port, port["id"])

    update_port_postcommit = create_port_postcommit


def _activate_port(port_id: str) -> None:
    directory.get_plugin().update_port_status(context.get_admin_context(), port_id, "ACTIVE")


def _floating_ip_changed(resource: str, event: str, trigger: Any, payload: Any) -> None:
    eventlet.spawn_after(STATUS_DELAY_SECONDS, _refresh_floating_ip, payload.resource_id)


def _refresh_floating_ip(floating_ip_id: str) -> None:
    admin, routers = context.get_admin_context(), directory.get_plugin(plugins.L3)
    try:
        associated = routers.get_floatingip(admin, floating_ip_id)["port_id"]
    except l3_exceptions.FloatingIPNotFound:
        return
    routers.update_floatingip_status(admin, floating_ip_id, "ACTIVE" if associated else "DOWN")
