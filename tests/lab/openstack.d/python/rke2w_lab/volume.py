"""A Cinder backend whose volumes exist only in the database."""

from typing import Any

from cinder.volume import driver


class Driver(driver.VolumeDriver):
    VERSION = "1.0"

    def _succeed(self, *args: Any, **kwargs: Any) -> None:
        return None

    check_for_setup_error = _succeed
    create_volume = create_cloned_volume = create_volume_from_snapshot = _succeed
    extend_volume = delete_volume = copy_image_to_volume = _succeed
    create_snapshot = delete_snapshot = revert_to_snapshot = _succeed
    create_export = ensure_export = remove_export = terminate_connection = _succeed

    def clone_image(
        self, context: Any, volume: Any, image_location: Any, image_meta: Any, image_service: Any
    ) -> tuple[None, bool]:
        """Claims a copy-on-write clone, as Ceph does, so that nothing is downloaded."""
        return None, True

    def initialize_connection(self, volume: Any, connector: Any, **kwargs: Any) -> dict[str, Any]:
        return {"driver_volume_type": "fake", "data": {"volume_id": volume.id}}

    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        return {
            "volume_backend_name": self.configuration.safe_get("volume_backend_name"),
            "vendor_name": "rke2w lab",
            "driver_version": self.VERSION,
            "storage_protocol": "ceph",
            "total_capacity_gb": 100_000_000,
            "free_capacity_gb": 100_000_000,
            "reserved_percentage": 0,
            "multiattach": True,
        }
