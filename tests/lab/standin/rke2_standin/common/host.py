"""The machine: RKE2's paths, files, programs, the journal and systemd."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

DATA = Path("/var/lib/rancher/rke2")
KUBECONFIG = Path("/etc/rancher/rke2/rke2.yaml")
CRICTL_CONFIG = DATA / "agent/etc/crictl.yaml"
CRI_SOCKET = "unix:///run/k3s/containerd/containerd.sock"
RKE2 = Path(__file__).parents[5] / "bin/rke2"
TOOLS = Path("/opt/rke2-standin/bin")
VERSION = (Path(__file__).parents[2] / "VERSION").read_text()

Json = dict[str, Any]
T = TypeVar("T")


class FatalError(Exception):
    """Ends the process, which systemd starts again. An OSError may be worth a retry instead."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def log(level: str, message: str) -> None:
    sys.stderr.write(f'time="{now()}" level={level} msg={json.dumps(message)}\n')


def write(path: Path, text: str, mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode)
    draft.chmod(mode)
    draft.write_text(text)
    draft.replace(path)


def remembered(path: Path, first: Callable[[], str]) -> str:
    """Returns the file's text. If the file does not exist, `first` supplies the text."""
    if not path.exists():
        write(path, first())
    return path.read_text().strip()


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(done.stderr.strip())
    return done.stdout


def default_interface() -> str:
    routes = json.loads(run("ip", "-json", "route", "show", "default"))
    if not routes:
        raise FatalError("no default routes found")
    return str(routes[0]["dev"])


def addresses(interface: str) -> list[str]:
    links = json.loads(run("ip", "-json", "-4", "address", "show", "dev", interface))
    return [address["local"] for link in links for address in link["addr_info"]]


def link_programs() -> None:
    if not (TOOLS / "kubectl").exists():
        raise FatalError(f"the stand-in needs the lab's Kubernetes programs in {TOOLS}")
    link = DATA / "bin/kubectl"
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(TOOLS / "kubectl")
    write(DATA / "bin/crictl", f'#!/bin/sh\nexec {RKE2} standin-crictl "$@"\n', 0o755)
    write(CRICTL_CONFIG, f"runtime-endpoint: {CRI_SOCKET}\n")


def notify_ready(message: str) -> None:
    log("info", message)
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", address)


def until_done(waiting: str, attempt: Callable[[], T], pause: float = 2) -> T:
    """Retries for ever, as RKE2 does: deadlines are the caller's job."""
    while True:
        try:
            return attempt()
        except OSError as error:
            log("info", f"{waiting}: {error}")
            time.sleep(pause)


def every(seconds: float, name: str, step: Callable[[], None]) -> None:
    """Repeats a step in the background, and logs each failure that differs from the last."""

    def repeat() -> None:
        last = ""
        while True:
            try:
                step()
                last = ""
            except OSError as error:
                if str(error) != last:
                    log("error", f"{name}: {error}")
                last = str(error)
            time.sleep(seconds)

    threading.Thread(target=repeat, name=name, daemon=True).start()
