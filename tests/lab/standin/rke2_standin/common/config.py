"""config.yaml, its drop-ins and the command line."""

import json
import os
import pwd
import re
import socket
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import yaml

from . import host
from .host import FatalError, log

Role = Literal["server", "agent"]

KEYS = json.loads(Path(__file__).with_name("config-keys.json").read_text())
TRUE = ("1", "t", "T", "true", "True", "TRUE")
FALSE = ("0", "f", "F", "false", "False", "FALSE")
SYNTAX = {
    "bool": "|".join(TRUE + FALSE),
    "int": r"-?\d+",
    "duration": r"0|([\d.]+(ns|us|ms|s|m|h))+",
}

# A joining server must agree on these. The values are RKE2's defaults.
CRITICAL = {
    "cluster-cidr": "10.42.0.0/16",
    "cluster-dns": "",
    "cluster-domain": "cluster.local",
    "disable-cloud-controller": "false",
    "egress-selector-mode": "agent",
    "embedded-registry": "false",
    "enable-servicelb": "false",
    "secrets-encryption-provider": "aescbc",
    "service-cidr": "10.43.0.0/16",
    "supervisor-metrics": "false",
}
DEFAULTS = CRITICAL | {
    "cni": "canal",
    "etcd-s3-insecure": "false",
    "etcd-s3-region": "us-east-1",
    "etcd-s3-retention": "5",
    "etcd-s3-skip-ssl-verify": "false",
    "etcd-s3-timeout": "5m",
    "etcd-snapshot-name": "etcd-snapshot",
    "etcd-snapshot-retention": "5",
    "etcd-snapshot-schedule-cron": "0 */12 * * *",
    "service-node-port-range": "30000-32767",
    "write-kubeconfig-mode": "0600",
}

# These environment variables apply only where neither a file nor a flag sets the key.
VARIABLES = {
    "token": "RKE2_TOKEN",
    "server": "RKE2_URL",
    "etcd-s3-access-key": "AWS_ACCESS_KEY_ID",
    "etcd-s3-secret-key": "AWS_SECRET_ACCESS_KEY",
}

CIS_SYSCTLS = (
    "vm.overcommit_memory=1",
    "vm.panic_on_oom=0",
    "kernel.panic=10",
    "kernel.panic_on_oops=1",
)

# The stand-in refuses these keys: ignoring one would let a test pass that proves nothing.
ABSENT = re.compile(
    r"etcd-s3-config-secret|datastore-.*|data-dir|with-node-id"
    r"|(agent-)?token-file|disable-(agent|apiserver|controller-manager|etcd)"
    r"|write-kubeconfig(-group|-name)?|(advertise|bind)-address"
)


@dataclass(frozen=True)
class Config:
    """Each key's values as the flags that RKE2 would make of them."""

    values: dict[str, list[str]]

    def text(self, key: str) -> str:
        return self.values.get(key, [DEFAULTS.get(key, "")])[-1]

    def flag(self, key: str) -> bool:
        return self.text(key) in TRUE

    def items(self, key: str) -> list[str]:
        given = self.values.get(key, [DEFAULTS.get(key, "")])
        return [item.strip() for value in given for item in value.split(",") if item]

    def arguments(self, program: str) -> dict[str, str]:
        """The extra flags for a program, from `<program>-arg`."""
        pairs = (
            value.lstrip("-").partition("=") for value in self.values.get(f"{program}-arg", [])
        )
        return {name: value if equals else "true" for name, equals, value in pairs}

    def critical(self) -> dict[str, str]:
        return {
            key: str(self.flag(key)) if KEYS[key]["type"] == "bool" else ",".join(self.items(key))
            for key in CRITICAL
        }

    @cached_property
    def node_name(self) -> str:
        return (self.text("node-name") or socket.gethostname()).lower()

    @cached_property
    def node_ip(self) -> str:
        return (self.items("node-ip") or host.addresses(host.default_interface()))[0]


def read(role: Role, given: dict[str, list[str]]) -> Config:
    default = os.environ.get("RKE2_CONFIG_FILE", "/etc/rancher/rke2/config.yaml")
    main = Path(given.get("config", [default])[-1])
    drop_ins = sorted(p for p in Path(f"{main}.d").glob("*") if p.suffix in (".yaml", ".yml"))
    values: dict[str, list[str]] = {}
    for path in filter(Path.is_file, [main, *drop_ins]):
        for entry, items in parse_file(path).items():
            key = entry.removesuffix("+")
            if not is_known(role, key):
                log("warning", f"Unknown flag --{key} found in {path}, skipping")
                continue
            check(key, items, str(path))
            values[key] = (values.get(key, []) if entry != key else []) + items
    for key, items in given.items():
        if not is_known(role, key):
            raise FatalError(f"flag provided but not defined: -{key}")
        check(key, items, "the command line")
        values[key] = values.get(key, []) + items
    for key, variable in VARIABLES.items():
        if key not in values and variable in os.environ:
            values[key] = [os.environ[variable]]
    return Config({key: items for key, items in values.items() if items})


def load(role: Role, words: list[str]) -> Config:
    flags, arguments = parse_flags(words)
    if arguments:
        raise FatalError(f"rke2 {role} takes no argument")
    config = read(role, flags)
    if config.text("cloud-provider-name") and config.items("node-external-ip"):
        raise FatalError("can't set node-external-ip while using cloud provider")
    if config.text("server") and not config.text("server").startswith("https://"):
        raise FatalError(
            f"only https:// URLs are supported, invalid scheme: {config.text('server')}"
        )
    if config.text("cluster-reset-restore-path") and not config.flag("cluster-reset"):
        raise FatalError(
            "invalid flag use; --cluster-reset required with --cluster-reset-restore-path"
        )
    check_profile(role, config.text("profile"))
    log("info", f"Starting rke2 {role} {host.VERSION} (stand-in)")
    return config


def check_profile(role: Role, profile: str) -> None:
    """Checks the sysctls that systemd would set at boot, as the running kernel is the host's."""
    if profile and role == "server" and all(user.pw_name != "etcd" for user in pwd.getpwall()):
        raise FatalError("missing required user: unknown user etcd")
    if profile == "cis":
        configured = host.run("/usr/lib/systemd/systemd-sysctl", "--cat-config").replace(" ", "")
        for wanted in CIS_SYSCTLS:
            if wanted not in configured.split():
                raise FatalError(f"invalid kernel parameter value: expected {wanted}")


def parse_flags(line: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The flags' values, and the words that belong to no flag."""
    given: dict[str, list[str]] = {}
    arguments = []
    words = iter(line)
    for word in words:
        if not word.startswith("-"):
            arguments.append(word)
            continue
        key, equals, value = word.lstrip("-").partition("=")
        if not equals:
            value = "true" if KEYS.get(key, {}).get("type") == "bool" else next(words, "")
        given.setdefault(key, []).append(value)
    return given, arguments


def parse_file(path: Path) -> dict[str, list[str]]:
    try:
        # Given a stream, PyYAML names the line of a mistake and does not quote it.
        with path.open("rb") as stream:
            document = yaml.safe_load(stream) or {}
    except yaml.YAMLError as error:
        raise FatalError(f"yaml: {error}") from error
    if not isinstance(document, dict):
        raise FatalError(f"{path} is not a map")
    entries = {}
    for key, value in document.items():
        items = value if isinstance(value, list) else ["" if value is None else value]
        if any(isinstance(item, dict | list) for item in items):
            raise FatalError(f"{key} in {path} must be a scalar or a list of scalars")
        entries[str(key)] = [str(i).lower() if isinstance(i, bool) else str(i) for i in items]
    return entries


def is_known(role: Role, key: str) -> bool:
    return role in KEYS.get(key, {}).get("roles", [])


def check(key: str, items: list[str], place: str) -> None:
    if ABSENT.fullmatch(key):
        raise FatalError(f"--{key}, found in {place}, is not in the stand-in")
    kind = KEYS[key]["type"]
    if kind in SYNTAX and not all(re.fullmatch(SYNTAX[kind], item) for item in items):
        raise FatalError(f"invalid {kind} value for flag --{key} in {place}")
