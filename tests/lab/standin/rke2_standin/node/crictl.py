"""As much of `crictl` as it takes to find the static pods and run etcd's `etcdctl`."""

import argparse
import os
import re
import subprocess
from pathlib import Path

from ..common import host
from ..common.host import CRI_SOCKET, CRICTL_CONFIG, TOOLS, FatalError
from . import pods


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
    listing.add_argument("--label", choices=["io.kubernetes.pod.namespace=kube-system"])
    listing.add_argument("--state", type=str.lower, choices=["running"])
    inspection = verbs.add_parser("inspect")
    inspection.add_argument("--output", choices=["go-template"], required=True)
    inspection.add_argument("--template", choices=["{{.info.pid}}"], required=True)
    inspection.add_argument("container")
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
        for container, name in names.items():
            if re.search(given.name, name):
                print(container)
    elif given.container not in units:
        raise FatalError(f'container "{given.container}" not found')
    elif given.verb == "inspect":
        print(host.run("systemctl", "show", "--value", "-pMainPID", units[given.container]).strip())
    elif (names[given.container], given.command[:1]) == ("etcd", ["etcdctl"]):
        if status := subprocess.call(given.command, executable=TOOLS / "etcdctl", env={}):
            raise FatalError(f"the command in {given.container} ended with status {status}")
    else:
        raise FatalError(f"exec: {given.command[:1]}: executable file not found in $PATH")
