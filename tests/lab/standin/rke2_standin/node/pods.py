"""Static pods. Each is a transient unit of its own, so it outlives `rke2` as a container does."""

import threading
from hashlib import sha256
from pathlib import Path

import yaml

from ..common.host import DATA, RKE2, TOOLS, Json, run, write

MANIFESTS = DATA / "agent/pod-manifests"
OWN = ("etcd", "kube-apiserver", "kube-controller-manager")

lock = threading.Lock()


def declare(program: str, flags: dict[str, object]) -> None:
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    # A pod restarts when a file that it reads has changed.
    files = [value for value in flags.values() if isinstance(value, Path) and value.is_file()]
    digest = sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": program, "namespace": "kube-system", "annotations": {"files": digest}},
        "spec": {"containers": [{"name": program, "image": program, "args": arguments}]},
    }
    write(MANIFESTS / f"{program}.yaml", yaml.safe_dump(pod))


def withdraw(*programs: str) -> None:
    for program in programs:
        (MANIFESTS / f"{program}.yaml").unlink(missing_ok=True)


def command(path: Path, pod: Json, node_name: str) -> list[str]:
    container = pod["spec"]["containers"][0]
    if container["image"] in OWN:
        return [str(TOOLS / container["image"]), *container["args"]]
    if "kube-vip" in container["image"]:
        return [str(RKE2), "standin-kube-vip", str(path), node_name]
    raise ValueError(f"the image {container['image']} is not in the stand-in")


def running() -> set[str]:
    # This check runs every few seconds, and is cheaper than asking systemctl.
    return {path.name for path in Path("/run/systemd/transient").glob("rke2-pod-*.service")}


def sync(node_name: str) -> None:
    """Stops the pods whose file has gone or changed, and starts those that do not run."""
    with lock:
        wanted, problems = {}, []
        for path in MANIFESTS.glob("[!.]*"):
            try:
                text = path.read_bytes()
                pod = yaml.load(text, yaml.CSafeLoader)
                unit = f"rke2-pod-{pod['metadata']['name']}-{sha256(text).hexdigest()[:8]}.service"
                wanted[unit] = command(path, pod, node_name)
            except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
                problems.append(f"{path}: {error!r}")
        present = running()
        for unit in present - wanted.keys():
            run("systemctl", "stop", unit)
        for unit in wanted.keys() - present:
            options = ("--collect", "--expand-environment=no", "--property=TimeoutStopSec=5")
            run("systemd-run", f"--unit={unit}", f"--description={unit}", *options, *wanted[unit])
    if problems:
        raise OSError("; ".join(problems))
