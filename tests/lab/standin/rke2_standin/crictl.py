"""As much of `crictl` as it takes to find the static pods, stop one, and run etcd's `etcdctl`."""

import argparse
import os
import re
from pathlib import Path

from . import host, pods
from .host import CRI_SOCKET, CRICTL_CONFIG, TOOLS, FatalError


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="crictl (stand-in)")
    parser.add_argument("--config", "-c", default=os.environ.get("CRI_CONFIG_FILE"))
    parser.add_argument(
        "--runtime-endpoint", "-r", default=os.environ.get("CONTAINER_RUNTIME_ENDPOINT")
    )
    parser.add_argument("--timeout", "-t")
    verbs = parser.add_subparsers(dest="verb", required=True)
    listing = verbs.add_parser("ps")
    listing.add_argument("--quiet", "-q", action="store_true", required=True)
    listing.add_argument("--name", default="")
    listing.add_argument("--label", default="io.kubernetes.container.name=")
    listing.add_argument("--state", type=str.lower, choices=["running"])
    verbs.add_parser("stop").add_argument("container")
    execution = verbs.add_parser("exec")
    execution.add_argument("container")
    execution.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def run(words: list[str]) -> None:
    given = parse(words)
    is_aimed = given.config == str(CRICTL_CONFIG) or given.runtime_endpoint == CRI_SOCKET
    # containerd ends with the unit, though its containers live on.
    processes = host.run("systemctl", "show", "--value", "-pMainPID", "rke2-server", "rke2-agent")
    if not is_aimed or set(processes.split()) == {"0"}:
        raise FatalError("validate service connection: connect: no such file or directory")
    units = {Path(unit).stem.rpartition("-")[2]: unit for unit in pods.running()}
    names = {key: unit.removeprefix("rke2-pod-").rpartition("-")[0] for key, unit in units.items()}

    if given.verb == "ps":
        label, _, wanted = given.label.partition("=")
        if label != "io.kubernetes.container.name":
            raise FatalError(f"the label {label} is not in the stand-in")
        for container, name in names.items():
            if re.search(given.name, name) and wanted in ("", name):
                print(container)
    elif given.container not in units:
        raise FatalError(f'container "{given.container}" not found')
    elif given.verb == "stop":
        host.run("systemctl", "stop", units[given.container])
    elif (names[given.container], given.command[:1]) == ("etcd", ["etcdctl"]):
        os.execve(TOOLS / "etcdctl", given.command, {})
    else:
        raise FatalError(f"exec: {given.command[:1]}: executable file not found in $PATH")
