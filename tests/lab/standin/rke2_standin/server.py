"""`rke2 server`: founds, joins or resumes a cluster, and runs its control plane."""

import re
import secrets
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import addons, charts, host, kube, manifests, passwords, pki, pods
from .config import Config
from .etcd import LOCAL, Etcd, has_database
from .host import DATA, KUBECONFIG, FatalError, Json, every, log, until_done, write
from .kubelet import Kubelet, register
from .membership import Membership
from .snapshots import Snapshots
from .supervisor import Supervisor
from .tokens import Token
from .web import Client, tls

TOKEN = DATA / "server/token"
CONTROLLERS = (
    "clusterrole-aggregation",
    "garbagecollector",
    "namespace",
    "nodeipam",
    "nodelifecycle",
    "serviceaccount",
)


def run(config: Config) -> None:
    host.link_kubectl()
    token = server_token(config)
    agent_token = Token(
        "node", Token.parse(config.text("agent-token"), "node").password or token.password
    )
    etcd = prepare_member(config, token)
    ca = pki.SERVER_CA.read_text()
    write(TOKEN, token.secure(ca) + "\n")
    for_agents = agent_token if config.text("agent-token") else token
    write(DATA / "server/agent-token", for_agents.secure(ca) + "\n")

    api = Client("https://127.0.0.1:6443", tls(ca, pki.ADMIN))
    snapshots = Snapshots(config.node_name, api, token)
    snapshots.schedule(config)
    Supervisor(config, etcd, api, token, agent_token, snapshots).listen()
    membership = Membership(etcd, api)
    start_etcd(etcd, membership)
    declare_api_server(config)
    until_done("Waiting for API server to become available", lambda: api.text("GET", "/readyz"))
    until_done("Waiting to create CRDs", lambda: manifests.create_definitions(api))
    declare_controller_manager(config)  # only now, so that its garbage collector knows the CRDs
    manifests.write_bundled(config)
    host.notify_ready("rke2 is up and running")

    every(15, "Failed to process config", manifests.Deployer(api, config).scan)
    start_controllers(config, etcd, api)
    supervisor, _ = until_done(
        "Waiting for supervisor", lambda: token.connect("https://127.0.0.1:9345")
    )
    identity = register(config, lambda: supervisor)
    Kubelet(config, Client(api.url, tls(ca, identity)), supervisor).start()
    until_done("Waiting to set etcd node labels and annotations", membership.mark_own_node)
    signal.pause()


def server_token(config: Config) -> Token:
    saved = Token.parse(TOKEN.read_text().strip(), "server").password if TOKEN.exists() else ""
    given = Token.parse(config.text("token"), "server")
    if re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", given.password):
        raise FatalError(
            "failed to normalize server token; must be in format "
            "K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>"
        )
    if has_database() and saved and given.password not in ("", saved):
        raise FatalError("bootstrap data already found and encrypted with different token")
    if config.text("server") and not (given.password or saved):
        raise FatalError("token is required to join a cluster")
    return Token("server", given.password or saved or secrets.token_hex(16), given.ca_hash)


def prepare_member(config: Config, token: Token) -> Etcd:
    """Decides, from the disk and `server:` alone, which cluster this server belongs to."""
    peers = None
    if has_database():
        log("info", "Managed etcd cluster bootstrap already complete and initialized")
    elif config.text("server"):
        peers = fetch_bootstrap(config, token)
    elif token.ca_hash and not pki.SERVER_CA.exists():
        raise FatalError("a first server takes only a short token: its CA does not exist yet")
    pki.create_authorities()
    pki.issue_certificates(config)
    etcd = Etcd(config)
    if peers is not None:
        etcd.join(peers)
    elif not has_database():
        etcd.found()
    return etcd


def fetch_bootstrap(config: Config, token: Token) -> list[str]:
    """Saves the cluster's authorities, and returns where its etcd answers."""
    try:
        supervisor, _ = token.connect(config.text("server"))
        bootstrap = supervisor.call("GET", "/v1-rke2/server-bootstrap")
    except OSError as error:
        raise FatalError(
            f"starting kubernetes: preparing server: failed to validate token: {error}"
        ) from error
    if different := [k for k, v in config.critical().items() if bootstrap["critical"][k] != v]:
        log("warning", f"critical configuration mismatched: {', '.join(different)}")
        raise FatalError(
            "starting kubernetes: preparing server: failed to validate server configuration: "
            "critical configuration value mismatch between servers"
        )
    for path in pki.SHARED:
        write(path, bootstrap["files"][str(path)], 0o644 if path.suffix == ".crt" else 0o600)
    return list(bootstrap["etcd"])


def start_etcd(etcd: Etcd, membership: Membership) -> None:
    """etcd lives through a restart of the unit; the API server does not."""
    pods.withdraw("kube-apiserver")
    etcd.declare()
    sync = partial(pods.sync, etcd.config.node_name)
    with suppress(OSError):  # the loop below reports it
        sync()
    every(2, "Static pods", sync)
    every(2, "etcd membership", membership.step)
    until_done("Failed to test etcd connection", etcd.check_voting)


def declare_api_server(config: Config) -> None:
    flags: dict[str, object] = {
        "advertise-address": config.node_ip,
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "authorization-mode": "Node,RBAC",
        "client-ca-file": pki.CLIENT_CA,
        "enable-admission-plugins": "NodeRestriction",
        "enable-priority-and-fairness": "false",
        "etcd-cafile": pki.ETCD_CA,
        "etcd-certfile": pki.ETCD,
        "etcd-keyfile": pki.key_of(pki.ETCD),
        "etcd-servers": LOCAL,
        "service-account-issuer": f"https://kubernetes.default.svc.{config.text('cluster-domain')}",
        "service-account-key-file": pki.SERVICE_KEY,
        "service-account-signing-key-file": pki.SERVICE_KEY,
        "service-cluster-ip-range": ",".join(config.items("service-cidr")),
        "service-node-port-range": config.text("service-node-port-range"),
        "tls-cert-file": pki.SERVING,
        "tls-private-key-file": pki.key_of(pki.SERVING),
    }
    pods.declare("kube-apiserver", flags | config.arguments("kube-apiserver"))


def declare_controller_manager(config: Config) -> None:
    flags: dict[str, object] = {
        "allocate-node-cidrs": "true",
        "cluster-cidr": ",".join(config.items("cluster-cidr")),
        "controllers": ",".join(CONTROLLERS),
        "kubeconfig": KUBECONFIG,
        "leader-elect-lease-duration": "30s",
        "leader-elect-renew-deadline": "20s",
        "leader-elect-retry-period": "5s",
        "secure-port": 0,
    }
    pods.declare("kube-controller-manager", flags | config.arguments("kube-controller-manager"))


def start_controllers(config: Config, etcd: Etcd, api: Client) -> None:
    """The cluster-wide controllers act only beside etcd's leader."""

    def start(name: str, step: Callable[[list[Json]], None]) -> None:
        every(4, name, lambda: step(api.items(kube.NODES)) if etcd.is_leader() else None)

    start("Node passwords", lambda nodes: passwords.tie_to_nodes(api, nodes))
    start("Helm controller", lambda nodes: charts.reconcile(api, nodes))
    start("Cloud controller", lambda nodes: addons.initialize_nodes(api, config, nodes))
