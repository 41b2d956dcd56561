"""Runs the real tier's registry and DNS server until it is killed. `lab up` starts it."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from bridge import web
from bridge.certificates import issue_certificate
from bridge.commands import Namespace, node, run
from real import cilium_standin
from real.releases import Releases

REGISTRY_ADDRESS = "198.51.100.81"
# Clients turn `docker.io` into one of these.
DOCKER_HUB_HOSTS = ("registry-1.docker.io", "index.docker.io")
NODE_FILES = Path(__file__).with_name("node-files")
LAB_FOLDER_ON_NODE = "usr/local/lib/lab"


def registry_hosts(releases: Releases) -> list[str]:
    return sorted({image.partition("/")[0] for image in releases.images()}.union(DOCKER_HUB_HOSTS))


def start_registry(program: Path, storage: Path, state: Path, hosts: list[str]) -> None:
    """One registry answers for all hosts, as no two of them have a repository of the same name."""
    certificate, key = issue_certificate(state, "registry", hosts)
    tls = {"certificate": str(certificate), "key": str(key)}
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": f"{REGISTRY_ADDRESS}:443", "tls": tls},
        "log": {"level": "error"},
    }
    (state / "registry.yaml").write_text(json.dumps(config))
    registry = subprocess.Popen([program, "serve", state / "registry.yaml"])
    while registry.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex((REGISTRY_ADDRESS, 443)) == 0:
                return
        time.sleep(0.1)
    raise SystemExit("the registry did not start")


def push_images(releases: Releases) -> None:
    """The registry's storage outlives the lab, so this sends only the layers that are new."""
    for image in releases.images():
        run(
            *("skopeo", "--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false"),
            f"oci:{releases.image_layout}:{image}",
            f"docker://{REGISTRY_ADDRESS}/{image.partition('/')[2]}",
        )


def start_dns(addresses: dict[str, str]) -> None:
    """Starts a DNS server that forwards no query, so only the lab's own names resolve."""
    subprocess.Popen(
        [
            *("dnsmasq", "--keep-in-foreground", "--conf-file=", "--pid-file=", "--user=root"),
            *("--no-resolv", "--no-hosts", "--local=/#/", "--log-facility=-"),
            *("--bind-interfaces", f"--listen-address={web.ADDRESS}"),
            *(f"--host-record={host},{address}" for host, address in addresses.items()),
        ]
    )


def write_node_files(files: Path, releases: Releases, state: Path, api_ports: list[str]) -> None:
    shutil.copytree(NODE_FILES, files, dirs_exist_ok=True)
    (files / "etc/resolv.conf").write_text(f"nameserver {web.ADDRESS}\n")
    folder = files / LAB_FOLDER_ON_NODE
    shutil.copy(state / "ca.crt", folder)
    rules = (folder / "cloud-apis.nft").read_text()
    variables = f"define cloud = {web.ADDRESS}\ndefine ports = {{ {', '.join(api_ports)} }}\n"
    (folder / "cloud-apis.nft").write_text(variables + rules)
    if not cilium_standin.has_real_cilium(releases):
        (folder / "cilium-standin.yaml").write_text(cilium_standin.helm_chart(releases))


def main() -> None:
    parser = argparse.ArgumentParser(prog="real.serve", description=__doc__)
    for option in ("--state", "--node-files", "--releases", "--tools"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument("--api-ports", nargs="+", required=True, help="of OpenStack")
    options = parser.parse_args()
    releases, tools = Releases(options.releases), options.tools

    write_node_files(options.node_files, releases, options.state, options.api_ports)
    shutil.copy(tools / "bin/busybox", options.node_files / LAB_FOLDER_ON_NODE)
    Namespace(node("namespace")).ip(f"address replace {REGISTRY_ADDRESS}/32 dev lo")
    registries = registry_hosts(releases)
    start_dns(
        dict.fromkeys([*web.HOSTS, *releases.chart_hosts()], web.ADDRESS)
        | dict.fromkeys(registries, REGISTRY_ADDRESS)
    )
    start_registry(tools / "usr/bin/docker-registry", tools / "storage", options.state, registries)
    push_images(releases)
    (options.state / "images-served").touch()
    os.wait()
    raise SystemExit("the registry or the DNS server has ended")


if __name__ == "__main__":
    main()
