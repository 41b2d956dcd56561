"""`rke2 server`: bootstraps, joins or resumes a cluster, and runs its control plane."""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .common import host, kube
from .common.config import Config
from .common.host import DATA, KUBECONFIG, FatalError, Json, every, log, until_done, write
from .common.web import Client, tls
from .datastore import bootstrap
from .datastore.etcd import LOCAL, RESET_FLAG, Etcd, has_database
from .datastore.membership import Membership
from .datastore.snapshots import Snapshots
from .deploy import addons, charts, manifests
from .node import pods
from .node.kubelet import Kubelet, register
from .security import encryption, passwords, pki, tokens
from .security.encryption import Encryption
from .security.tokens import Token
from .supervisor import Supervisor

CONTROLLERS = (
    "clusterrole-aggregation",
    "disruption",
    "garbagecollector",
    "namespace",
    "nodeipam",
    "nodelifecycle",
    "podgc",
    "serviceaccount",
)


def run(config: Config) -> None:
    host.link_programs()
    follows_reset = RESET_FLAG.exists()
    RESET_FLAG.unlink(missing_ok=True)
    token = tokens.of_server(config)
    agent_token = Token(
        "node", Token.parse(config.text("agent-token"), "node").password or token.password
    )
    etcd = prepare_member(config, token)
    ca = pki.SERVER_CA.read_text()
    for_agents = agent_token if config.text("agent-token") else token
    write(DATA / "server/agent-token", for_agents.secure(ca) + "\n")

    api = Client("https://127.0.0.1:6443", tls(ca, pki.ADMIN))
    snapshots = Snapshots(config.node_name)
    encrypted = Encryption(config.node_name, api)
    Supervisor(config, etcd, api, token, agent_token, token, snapshots, encrypted).listen()
    membership = Membership(etcd, api)
    start_etcd(etcd, membership)
    until_done(
        "Failed to reconcile with local datastore", lambda: bootstrap.reconcile(token, agent_token)
    )
    write(tokens.SERVER, token.secure(ca) + "\n")
    snapshots.schedule(config)
    declare_api_server(config)
    until_done("Waiting for API server to become available", lambda: api.text("GET", "/readyz"))
    until_done("Waiting to create CRDs", lambda: manifests.create_definitions(api))
    declare_controller_manager(config)  # only now, so that its garbage collector knows the CRDs
    manifests.inject_cluster_config(config)
    manifests.write_bundled(config)
    host.notify_ready("rke2 is up and running")

    every(15, "Failed to process config", manifests.Deployer(api, config).scan)
    start_controllers(etcd, api)
    supervisor, _ = until_done(
        "Waiting for supervisor", lambda: token.connect("https://127.0.0.1:9345")
    )
    if follows_reset:
        until_done("Waiting to delete the node password", partial(passwords.forget, api, config))
    identity = register(config, lambda: supervisor)
    Kubelet(config, Client(api.url, tls(ca, identity)), supervisor).start()
    until_done("Waiting to set etcd node labels and annotations", membership.mark_own_node)
    until_done("Waiting to set the encryption annotation", encrypted.annotate)
    every(2, "Watching the local Node", membership.retire_if_deleted)
    signal.pause()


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
    encryption.create()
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
        offered = supervisor.call("GET", "/v1-rke2/server-bootstrap")
    except OSError as error:
        raise FatalError(
            f"starting kubernetes: preparing server: failed to validate token: {error}"
        ) from error
    if different := [k for k, v in config.critical().items() if offered["critical"][k] != v]:
        log("warning", f"critical configuration mismatched: {', '.join(different)}")
        raise FatalError(
            "starting kubernetes: preparing server: failed to validate server configuration: "
            "critical configuration value mismatch between servers"
        )
    bootstrap.to_disk(offered["files"])
    return list(offered["etcd"])


def start_etcd(etcd: Etcd, membership: Membership) -> None:
    """etcd lives through a restart of the unit, unless its certificates have changed."""
    if not any("kube-apiserver" in unit for unit in pods.running()):
        pods.withdraw("kube-apiserver")  # or a boot would start it twice
    etcd.declare()
    sync = partial(pods.sync, etcd.config.node_name)
    with suppress(OSError):  # the loop below reports it
        sync()
    every(2, "Static pods", sync)
    every(2, "etcd membership", membership.step)
    until_done("Failed to test etcd connection", etcd.check_voting)


def declare_api_server(config: Config) -> None:
    """Each start of the unit restarts the API server."""
    pods.withdraw("kube-apiserver")
    with suppress(OSError):  # the loop of static pods reports it
        pods.sync(config.node_name)
    flags: dict[str, object] = {
        "advertise-address": config.node_ip,
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "authorization-mode": "Node,RBAC",
        "client-ca-file": pki.CLIENT_CA,
        "enable-admission-plugins": "NodeRestriction",
        "enable-priority-and-fairness": "false",
        "encryption-provider-config": encryption.CONFIG,
        "encryption-provider-config-automatic-reload": "true",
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


def start_controllers(etcd: Etcd, api: Client) -> None:
    """The cluster-wide controllers act only on the server that has etcd's leader."""

    def start(name: str, step: Callable[[list[Json]], None]) -> None:
        every(4, name, lambda: step(api.items(kube.NODES)) if etcd.is_leader() else None)

    start("Node passwords", lambda nodes: passwords.tie_to_nodes(api, nodes))
    start("Helm controller", lambda nodes: charts.reconcile(api, nodes))
    start("Cloud controller", lambda nodes: addons.initialize_nodes(api, nodes))
