"""A folder with a cluster's file, and the rke2w that is measured."""

from pathlib import Path

import yaml

from bench.measure import Run, run

SERVERS = 3


class User:
    def __init__(self, rke2w: Path, folder: Path, nodes: int) -> None:
        """The cluster has the same machines as `main.tf`."""
        self.program, self.folder = rke2w, folder
        folder.mkdir()
        disks = {"boot_volume": {"size": 6}, "rke2_volume": {"size": 8}}
        cluster = {
            "name": "demo",
            "provider": "infomaniak",
            "access": {"ssh": ["198.51.100.0/24"]},
            "network": {"subnet": "192.168.0.0/19", "pod_cidr": "10.64.0.0/11"},
            "servers": [{"name": "server", "count": SERVERS, "flavor": "a2-ram4-disk0", **disks}],
            "agents": [
                {"name": "pool", "count": nodes - SERVERS, "flavor": "a1-ram2-disk0", **disks}
            ],
        }
        (folder / "cluster.yaml").write_text(yaml.safe_dump(cluster))

    def rke2w(self, arguments: str, cache: Path | None = None) -> Run:
        """Runs rke2w. Without `cache`, all users in the same parent folder share one cache."""
        home = {
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "XDG_CACHE_HOME": str(cache or self.folder.parent / "cache"),
        }
        return run([self.program, *arguments.split()], self.folder, home)
