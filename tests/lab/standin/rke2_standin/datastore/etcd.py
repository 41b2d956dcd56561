"""This server's member of a real etcd, driven through etcd's JSON gateway."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from ..common.config import Config
from ..common.host import DATA, TOOLS, FatalError, Json, log, remembered, run, until_done, write
from ..common.web import Client, StatusError, tls
from ..node import pods
from ..security import pki

DIRECTORY = DATA / "server/db/etcd"
INITIAL_CLUSTER = DIRECTORY / "initial-cluster"
NAME = DIRECTORY / "name"
RESET_FLAG = DATA / "server/db/reset-flag"
LOCAL = "https://127.0.0.1:2379"


def has_database() -> bool:
    return (DIRECTORY / "member/wal").is_dir()


def new_name(config: Config) -> str:
    return f"{config.node_name}-{secrets.token_hex(4)}"


def peer_url(config: Config) -> str:
    return f"https://{config.node_ip}:2380"


def control(*words: str | Path, url: str = LOCAL, stdin: str = "") -> str:
    identity = (f"--cacert={pki.ETCD_CA}", f"--cert={pki.ETCD}", f"--key={pki.key_of(pki.ETCD)}")
    flags = identity if url.startswith("https:") else ()
    return run(TOOLS / "etcdctl", f"--endpoints={url}", *flags, *words, stdin=stdin)


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    peer_url: str
    is_learner: bool

    @property
    def client_url(self) -> str:
        return self.peer_url.removesuffix("2380") + "2379"


class Etcd:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.context = tls(pki.ETCD_CA.read_text(), pki.ETCD)
        self.peer_url = peer_url(config)
        DIRECTORY.mkdir(0o700, parents=True, exist_ok=True)
        self.name = remembered(NAME, lambda: new_name(config))

    def call(self, method: str, body: Json | None = None, url: str = LOCAL) -> Json:
        return Client(url, self.context, timeout=5).call("POST", f"/v3/{method}", body or {})

    def members(self, url: str = LOCAL) -> list[Member]:
        return [
            Member(m["ID"], m.get("name", ""), m["peerURLs"][0], m.get("isLearner", False))
            for m in self.call("cluster/member/list", url=url)["members"]
        ]

    def is_leader(self) -> bool:
        status = self.call("maintenance/status")
        return bool(status.get("leader") == status["header"]["member_id"])

    def found(self) -> None:
        log("info", "Starting etcd for new cluster")
        write(INITIAL_CLUSTER, f"{self.name}={self.peer_url}")

    def join(self, urls: list[str]) -> None:
        """Enters the cluster as a learner, which the leader's server will promote."""
        members = until_done(
            "Waiting for other members to finish joining etcd cluster", lambda: self.enrol(urls)
        )
        others = [f"{m.name}={m.peer_url}" for m in members if m.peer_url != self.peer_url]
        write(INITIAL_CLUSTER, ",".join([*others, f"{self.name}={self.peer_url}"]))
        log("info", f"Starting etcd to join cluster with members {others}")

    def enrol(self, urls: list[str]) -> list[Member]:
        url = secrets.choice(urls)  # a retry must not stay with a member that is down
        members = self.members(url)
        for member in members:
            if member.name != self.name and member.name.rpartition("-")[0] == self.config.node_name:
                raise FatalError(
                    "etcd cluster join failed: "
                    "duplicate node name found, please use a unique name for this node"
                )
        if not any(m.peer_url == self.peer_url and m.name in ("", self.name) for m in members):
            try:
                self.call(
                    "cluster/member/add", {"peerURLs": [self.peer_url], "isLearner": True}, url
                )
            except StatusError as error:
                if "already exist" in str(error):
                    raise FatalError(f"etcd cluster join failed: {error}") from error
                raise
        return members

    def declare(self) -> None:
        initial = INITIAL_CLUSTER.read_text()
        client_url = f"https://{self.config.node_ip}:2379"
        metrics = "http://127.0.0.1:2381"
        if self.config.flag("etcd-expose-metrics"):
            metrics += f",http://{self.config.node_ip}:2381"
        flags: dict[str, object] = {
            "name": self.name,
            "data-dir": DIRECTORY,
            "initial-cluster": initial,
            "initial-cluster-state": "existing" if "," in initial else "new",
            "initial-advertise-peer-urls": self.peer_url,
            "listen-peer-urls": self.peer_url,
            "advertise-client-urls": client_url,
            "listen-client-urls": f"{LOCAL},{client_url}",
            "listen-metrics-urls": metrics,
            "heartbeat-interval": 500,
            "election-timeout": 5000,
            "logger": "zap",
            "log-level": "warn",
        }
        for prefix, certificate, ca in (
            ("", pki.ETCD, pki.ETCD_CA),
            ("peer-", pki.PEER, pki.PEER_CA),
        ):
            flags[f"{prefix}cert-file"] = certificate
            flags[f"{prefix}key-file"] = pki.key_of(certificate)
            flags[f"{prefix}trusted-ca-file"] = ca
            flags[f"{prefix}client-cert-auth"] = "true"
        pods.declare("etcd", flags | self.config.arguments("etcd"))

    def check_voting(self) -> None:
        """Fails unless this server votes, under its present address, in a cluster with quorum."""
        members = self.members()
        if not any(m.name == self.name and m.peer_url == self.peer_url for m in members):
            found = [f"{m.name}={m.peer_url}" for m in members]
            raise OSError(
                "this server is not a member of the etcd cluster. "
                f"Found {found}, expect: {self.name}={self.peer_url}"
            )
        self.call("kv/range", {"key": "AA=="})
