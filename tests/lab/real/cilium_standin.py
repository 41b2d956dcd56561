"""The HelmChart that stands in for RKE2's `rke2-cilium` when there are no images of Cilium."""

import base64
import io
import json
import tarfile
from pathlib import Path

from real.releases import Releases

CHART = Path(__file__).with_name("cilium-standin")
REPOSITORIES = {
    "flannel": "docker.io/rancher/hardened-flannel",
    "cniPlugins": "docker.io/rancher/hardened-cni-plugins",
    "kubeProxy": "docker.io/rancher/hardened-kubernetes",
    "pause": "docker.io/rancher/mirrored-pause",
}


def has_real_cilium(releases: Releases) -> bool:
    return releases.newest_image("docker.io/rancher/mirrored-cilium-cilium") is not None


def helm_chart(releases: Releases) -> str:
    """The manifest, with the name and the settings that RKE2 gives its own."""
    images = {name: releases.newest_image(it) for name, it in REPOSITORIES.items()}
    if missing := [REPOSITORIES[name] for name, image in images.items() if image is None]:
        raise SystemExit(f"{releases.image_layout} has neither Cilium nor {', '.join(missing)}")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(CHART, "rke2-cilium")
    return json.dumps(
        {
            "apiVersion": "helm.cattle.io/v1",
            "kind": "HelmChart",
            "metadata": {
                "name": "rke2-cilium",
                "namespace": "kube-system",
                "annotations": {"rke2.cattle.io/inject-cluster-config": "true"},
            },
            "spec": {
                "bootstrap": True,
                "failurePolicy": "retry",
                "forceConflicts": True,
                "valuesContent": json.dumps({"standinImages": images}),
                "chartContent": base64.b64encode(archive.getvalue()).decode(),
            },
        }
    )
