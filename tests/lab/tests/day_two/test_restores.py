"""A restore picks the right data and token, and asks once. The tests share a cluster, in order."""

import time

import pytest

from helpers.bare_nodes import Node
from helpers.cluster import AGENT, DATA, SERVER, assert_healthy, server_names
from helpers.harness import UPGRADE, on_node
from rke2w_lab.cloud import wait_for

pytestmark = [pytest.mark.soak, pytest.mark.real]

OLD_VERSION, NEW_VERSION = UPGRADE
SNAPSHOTS = f"{DATA}/server/db/snapshots"
TOKEN_DIGEST = f"sha256sum <{DATA}/server/token"


def token():
    return on_node(SERVER, TOKEN_DIGEST).stdout.strip()


@pytest.fixture(scope="module")
def built(shared):
    shared.shrink()
    with shared.edited() as spec:
        spec["rke2_version"] = OLD_VERSION
    shared.apply()
    shared.kubectl("create", "secret", "generic", "kept", "--from-literal=a=b")
    return shared


def test_a_snapshot_with_no_known_token_stops_no_server(built):
    def run_of_rke2():
        return on_node(SERVER, "systemctl show --property=InvocationID rke2-server").stdout

    path, before = f"{SNAPSHOTS}/foreign-{SERVER}-1700000000", run_of_rke2()
    foreign = "sed -E 's|/bootstrap/[0-9a-f]{12}|/bootstrap/000000000000|g'"
    database = f"{DATA}/server/db/etcd/member/snap/db"
    on_node(SERVER, f"mkdir -p {SNAPSHOTS}; LC_ALL=C {foreign} {database} >{path}")
    refusal = built.refusal("restore", path.rpartition("/")[2], "--yes")
    on_node(SERVER, f"rm {path}")
    assert "no token that the state has opens it" in refusal
    assert run_of_rke2() == before


def test_a_snapshot_from_the_middle_of_a_token_rotation_opens(built):
    """The snapshot has the new token, and is older than the state's record of that token."""
    server, old = Node(SERVER, None, "server"), token()

    def keys():
        return set(server.etcdctl("get --keys-only --prefix /bootstrap").split())

    old_keys = keys()
    with built.start("rotate", "token", "--yes") as run:
        try:
            server.sh(f"while [[ $({TOKEN_DIGEST}) == '{old}' ]]; do sleep 0.02; done")
        finally:
            run.kill()
    wait_for("etcd to have only the new token", lambda: keys().isdisjoint(old_keys))
    # `rke2 etcd-snapshot` fails meanwhile, but the schedule does not. This stands in for it.
    name = f"midway-{SERVER}-{int(time.time())}"
    server.etcdctl(f"snapshot save {DATA}/server/db/etcd/{name}")
    server.sh(f"mv {DATA}/server/db/etcd/{name} {SNAPSHOTS}/")
    built.rke2w("rotate", "token", "--yes")
    new = token()
    built.kubectl("create", "configmap", "after-the-rotation")

    built.rke2w("restore", name, "--yes")
    assert not built.get("configmap", "after-the-rotation")
    assert (built.get("secret", "kept")["data"], token()) == ({"a": "Yg=="}, new)
    assert_healthy(built, servers=1)


def test_a_restore_names_the_machine_that_it_rebuilds_and_asks_once(built, demo):
    snapshot = built.save_snapshot()
    with built.edited() as spec:
        spec["rke2_version"] = NEW_VERSION
        spec["agents"].append(spec["agents"][0] | {"name": "db"})
    built.apply()
    before = {name: server["id"] for name, server in demo.servers().items()}

    done = built.on_terminal("restore", snapshot, typed="y")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stderr.count("[y/N]"), done.stdout.count("Its digest is")) == (1, 1)
    after = {name: server["id"] for name, server in demo.servers().items()}
    for name, _ in before.items() - after.items():
        assert f"machine {name}" in done.stdout
    assert "demo-db-1" in done.stdout.partition("Changes to nodes")[2]
    nodes = built.objects("nodes")
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {OLD_VERSION}
    assert built.ready_nodes() == ["demo-db-1", AGENT, SERVER]


def test_lost_quorum_is_recovered_from_the_survivor_with_the_newest_data(built, demo):
    built.shrink(servers=3)
    with built.edited() as spec:
        spec["rke2_version"] = OLD_VERSION
        del spec["agents"][1:]
    built.apply()
    stale, lost, _ = server_names(3)
    on_node(stale, "systemctl stop rke2-server; rke2-killall.sh")

    def write():
        built.kubectl("create", "configmap", "newest", check=False)
        return built.kubectl("get", "configmap", "newest", check=False).returncode == 0

    wait_for("a write without the first server", write)
    demo.lose(lost)
    built.rke2w("restore", "--quorum", "--yes")
    assert built.get("configmap", "newest")
    assert_healthy(built, servers=3)
