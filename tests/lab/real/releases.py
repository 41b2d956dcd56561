"""The folder that `RKE2W_LAB_RELEASES` names, which holds what upstream publishes.

rke2/VERSION/FILE      the files of an RKE2 release
images/                an OCI image layout, in which each image is named by its full reference
charts/HOST/PATH/      a Helm repository that is published at https://HOST/PATH
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

# The two adjacent minors that the tier runs. The newer one is a new cluster's default.
OLDER_VERSION, NEWER_VERSION = "v1.35.7+rke2r1", "v1.36.3+rke2r1"
# The tests' workloads need only a shell, a web server and a few network tools.
TEST_IMAGE = "docker.io/library/busybox:1.37"
REFERENCE = "org.opencontainers.image.ref.name"


@dataclass(frozen=True)
class Releases:
    root: Path

    @staticmethod
    def from_environment() -> "Releases | None":
        """None means that the lab runs the stand-in."""
        folder = os.environ.get("RKE2W_LAB_RELEASES")
        return Releases(Path(folder)) if folder else None

    @property
    def image_layout(self) -> Path:
        return self.root / "images"

    @property
    def charts(self) -> Path:
        return self.root / "charts"

    def folder(self, version: str) -> Path:
        return self.root / "rke2" / version

    def chart_hosts(self) -> list[str]:
        return sorted(folder.name for folder in self.charts.glob("*"))

    def images(self) -> dict[str, str]:
        """The digest of each image, by a reference such as `docker.io/library/busybox:1.37`."""
        manifests = json.loads((self.image_layout / "index.json").read_text())["manifests"]
        return {image["annotations"][REFERENCE]: image["digest"] for image in manifests}

    def newest_image(self, repository: str) -> str | None:
        return max((it for it in self.images() if it.startswith(f"{repository}:")), default=None)
