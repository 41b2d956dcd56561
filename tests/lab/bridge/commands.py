"""The programs that the bridge drives."""

import subprocess
from pathlib import Path

LAB = Path(__file__).resolve().parent.parent


class CommandError(Exception):
    pass


def run(*command: object, stdin: str = "") -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CommandError(f"{' '.join(words)}: {result.stderr.strip()}")
    return result.stdout.strip()


def node(*arguments: object) -> str:
    return run(LAB / "node", *arguments)


class Namespace:
    """A network namespace."""

    def __init__(self, name: str) -> None:
        self.name = name

    def child(self, kind: str, resource: str) -> "Namespace":
        """A new namespace. `node down` finds it by its name, which no node can have."""
        child = Namespace(f"{self.name}_{kind}_{resource[:8]}")
        run("ip", "netns", "add", child.name)
        child.sysctl("net.ipv6.conf.default.disable_ipv6=1")
        return child

    def delete(self) -> None:
        run("ip", "netns", "delete", self.name)

    def run(self, *command: object, stdin: str = "") -> str:
        return run("nsenter", f"--net=/run/netns/{self.name}", *command, stdin=stdin)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def plug(self, link: str, mac: str, bridge: "Namespace", peer: str) -> None:
        """Adds a veth pair to another namespace's br0. This end stays down."""
        self.ip(f"link add {link} address {mac} type veth peer name {peer} netns {bridge.name}")
        bridge.ip(f"link set {peer} master br0 up")

    def sysctl(self, *settings: str) -> None:
        self.run("sysctl", "--write", *settings)

    def load_rules(self, ruleset: str) -> None:
        """Replaces every nftables rule in one transaction."""
        self.run("nft", "--file", "-", stdin=f"flush ruleset\n{ruleset}\n")
