"""`rke2 agent`: registers through `server:`, then talks to each server's own address."""

import json
import secrets
import signal
from dataclasses import replace

from .common import host
from .common.config import Config
from .common.host import DATA, FatalError, every, until_done, write
from .common.web import Client, tls
from .node.kubelet import Kubelet, register
from .security.tokens import Token

KNOWN_SERVERS = DATA / "agent/etc/rke2-agent-load-balancer.json"


def run(config: Config) -> None:
    for key in ("token", "server"):
        if not config.text(key):
            raise FatalError(f"--{key} is required")
    host.link_programs()
    token = Token.parse(config.text("token"), "node")
    known: list[str] = json.loads(KNOWN_SERVERS.read_text()) if KNOWN_SERVERS.exists() else []
    # With servers known from an earlier run, `server:` need not answer.
    urls = [config.text("server"), *(f"https://{address}:9345" for address in known)]

    def connect() -> tuple[Client, str]:
        return token.connect(secrets.choice(urls))

    _, ca = until_done("Failed to validate connection to cluster", connect)
    write(DATA / "agent/server-ca.crt", ca, 0o644)
    identity = register(config, lambda: connect()[0])
    supervisor, _ = until_done("Failed to validate connection to cluster", connect)
    balancer = Balancer(supervisor, Client("", tls(ca, identity)), known)
    until_done("Waiting for API server to become available", balancer.choose_server, 5)
    every(10, "Failed to connect to proxy", balancer.choose_server)
    Kubelet(config, balancer.api, balancer.supervisor).start()
    host.notify_ready("rke2 agent is up and running")
    signal.pause()


class Balancer:
    """Keeps two clients pointed at a server that answers."""

    def __init__(self, supervisor: Client, api: Client, addresses: list[str]) -> None:
        self.supervisor = supervisor
        self.api = api
        self.addresses = addresses

    def choose_server(self) -> None:
        failures = []
        try:
            listed = self.supervisor.call("GET", "/v1-rke2/apiservers")["addresses"]
        except OSError as error:
            failures.append(str(error))
        else:
            if listed and listed != self.addresses:
                self.addresses = listed
                write(KNOWN_SERVERS, json.dumps(listed))
        for address in self.addresses:
            supervisor = replace(self.supervisor, url=f"https://{address}:9345", timeout=3)
            api = replace(self.api, url=f"https://{address}:6443", timeout=3)
            try:
                supervisor.text("GET", "/ping")
                api.text("GET", "/readyz")
            except OSError as error:
                failures.append(str(error))
            else:
                self.supervisor.url, self.api.url = supervisor.url, api.url
                return
        raise OSError("; ".join(failures) or "no API server is listed")
