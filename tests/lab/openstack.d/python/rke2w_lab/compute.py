"""Nova's fake hypervisor, made roomy and able to survive a restart."""

from typing import Any

from nova import context, objects
from nova.compute import task_states
from nova.virt import fake


class Driver(fake.FakeDriverWithoutFakeNodes):
    capabilities = dict(fake.FakeDriver.capabilities, supports_migrate_to_same_host=True)
    vcpus = 4096
    memory_mb = 16 * 1024 * 1024
    local_gb = 1_000_000

    def init_host(self, host: str) -> None:
        super().init_host(host)
        for server in objects.InstanceList.get_by_host(context.get_admin_context(), host):
            self.instances[server.uuid] = fake.FakeInstance(
                server.name, server.power_state, server.uuid
            )

    def reboot(
        self, context: Any, instance: Any, network_info: Any, reboot_type: str, **kwargs: Any
    ) -> None:
        # For the bridge: Nova itself keeps no record of whether a reboot was hard or soft.
        instance.system_metadata["lab_reboot"] = f"{reboot_type} {context.request_id}"
        super().reboot(context, instance, network_info, reboot_type, **kwargs)

    def spawn(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        # For the bridge. The base class also spawns to finish a resize.
        if instance.task_state == task_states.REBUILD_SPAWNING:
            instance.system_metadata["lab_rebuild"] = context.request_id
        elif instance.task_state == task_states.RESIZE_FINISH:
            instance.system_metadata["lab_reboot"] = f"SOFT {context.request_id}"
        super().spawn(context, instance, *args, **kwargs)

    def attach_interface(self, context: Any, instance: Any, image_meta: Any, vif: Any) -> None:
        # The base class refuses a port that a deleted server once used.
        pass

    def detach_interface(self, context: Any, instance: Any, vif: Any) -> None:
        pass

    def get_host_ip_addr(self) -> str:
        return "127.0.0.1"
