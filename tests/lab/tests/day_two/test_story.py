"""Takes one cluster through its life, a test for each stage, while a client writes and probes.

A failed run keeps its cluster. To resume, set RKE2W_STORY_FROM to a part of a test's name.
"""

import json
import os
import shutil
import time

import pytest

from helpers import workload
from helpers.cluster import DATA, NEW_IMAGE, OLD_IMAGE, SERVER, Cluster, etcd_voters, server_names
from helpers.harness import IS_REAL, STATE, UPGRADE, on_node, settle
from helpers.traffic import Traffic
from rke2w_lab.cloud import wait_for

pytestmark = [pytest.mark.soak, pytest.mark.real]

FOLDER = STATE / "story"
NOTES = FOLDER / "notes.json"
FIRST_STAGE = os.environ.get("RKE2W_STORY_FROM", "")
OLD_VERSION, NEW_VERSION = UPGRADE
SERVERS = server_names(3)


class Story:
    def __init__(self, project, scratch):
        self.project, self.cluster = project, Cluster(FOLDER)
        blank = {"writes": [], "gaps": {}, "done": {}}
        self.notes = json.loads(NOTES.read_text()) if NOTES.exists() else blank
        self.writes = self.notes["writes"]
        self.traffic = Traffic(self.cluster.kubeconfig, scratch, self.writes)
        self.has_begun = self.has_failed = False

    def save(self):
        NOTES.write_text(json.dumps(self.notes))
        with (FOLDER / "rke2w.log").open("a") as log:
            log.write(self.cluster.output)
        self.cluster.output = ""

    def once(self, name, act):
        """Calls `act` only once, also across runs, and returns the result of that call."""
        if name not in self.notes["done"]:
            self.notes["done"][name] = act()
            self.save()
        return self.notes["done"][name]

    def step(self, name, *command, after=None, servers=3, agents=2, asks=True):
        """Causes the failure `after`, runs a command and records the API's longest outage."""
        started = time.monotonic()
        if after:
            self.once(name, after)
        self.cluster.rke2w(*command, *(["--yes"] if asks else []))
        took = time.monotonic() - started
        self.notes["gaps"][name] = (took, self.traffic.longest_gap(started))
        self.check(servers, agents)

    def check(self, servers, agents):
        cluster, writes = self.cluster, set(self.writes)
        assert writes - self.stored() == set()
        assert cluster.identity() == self.once("identity", cluster.identity)
        assert cluster.kubectl("get", "secret", "kept", "-o", "jsonpath={.data.a}").stdout == "Yg=="
        assert cluster.ready_nodes() == sorted(self.machines()) == sorted(self.nodes())
        assert len(self.machines()) == servers + agents
        assert self.cordoned() == []
        assert etcd_voters(SERVER) == server_names(servers)
        assert cluster.plan()["steps"] == []
        if IS_REAL:
            workload.await_service(cluster)

    def await_healthy_status(self):
        """An add-on's pod may still be restarting when a command ends."""

        def healthy_status():
            status = json.loads(self.cluster.rke2w("status", "--json", check=False).stdout)
            return status["healthy"] and status

        return wait_for("a healthy status", healthy_status)

    def stored(self):
        names = self.cluster.kubectl("get", "configmaps", "-o", "name").stdout.split()
        return {int(name.rpartition("-")[2]) for name in names if "/write-" in name}

    def machines(self):
        return {name: server["id"] for name, server in self.project.servers().items()}

    def nodes(self):
        return {node["metadata"]["name"]: node for node in self.cluster.objects("nodes")}

    def cordoned(self):
        return [name for name, node in self.nodes().items() if node["spec"].get("unschedulable")]

    def table(self):
        rows = ["| Step | Took | Longest gap in the API |", "| --- | --- | --- |"]
        for name, (took, gap) in self.notes["gaps"].items():
            rows.append(f"| {name} | {took:.0f} s | {gap:.1f} s |")
        return "\n".join(rows)


@pytest.fixture(scope="module")
def story(demo, tmp_path_factory, pytestconfig):
    if FIRST_STAGE:
        assert NOTES.exists(), f"{FOLDER} holds no story to go on with"
        assert any(FIRST_STAGE in name for name in globals() if name.startswith("test_"))
    elif FOLDER.exists():
        if NOTES.exists() and demo.servers():
            Cluster(FOLDER).destroy("--delete-snapshots")
        shutil.rmtree(FOLDER)
    story = Story(demo, tmp_path_factory.mktemp("traffic"))
    story.once("inventory", demo.inventory)
    with story.traffic.flowing():
        yield story
    story.save()
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n\n{story.table()}\n")


@pytest.fixture(autouse=True)
def stage(story, request):
    story.has_begun |= FIRST_STAGE in request.node.name
    if story.has_failed or not story.has_begun:
        pytest.skip(f"the cluster in {FOLDER} is not at this stage")
    failures = request.session.testsfailed
    yield
    story.has_failed = request.session.testsfailed > failures
    story.save()


def test_one_server(story):
    story.cluster.shrink()
    with story.cluster.edited() as spec:
        spec |= {"rke2_version": OLD_VERSION, "image": OLD_IMAGE}
    story.cluster.apply()
    secret = ("create", "secret", "generic", "kept", "--from-literal=a=b")
    story.once("secret", lambda: story.cluster.kubectl(*secret).stdout)
    if IS_REAL:
        workload.deploy(story.cluster)
    story.check(servers=1, agents=1)


def test_grow_to_three(story):
    first = story.once("first server", lambda: story.machines()[SERVER])
    story.cluster.shrink(servers=3)
    story.step("Grow from one server to three", "apply", agents=1)
    assert story.machines()[SERVER] == first


def test_add_agents(story):
    with story.cluster.edited() as spec:
        spec["agents"][0]["count"] = 2
    story.step("Add an agent", "apply")


def test_upgrade_a_minor(story):
    before = story.once("machines to upgrade", story.machines)
    with story.cluster.edited() as spec:
        spec["rke2_version"] = NEW_VERSION
    story.step("Upgrade a minor", "apply")
    versions = {node["status"]["nodeInfo"]["kubeletVersion"] for node in story.nodes().values()}
    assert (versions, story.machines()) == ({NEW_VERSION}, before)


def test_replace_every_node(story):
    before = story.once("machines to replace", story.machines)
    with story.cluster.edited() as spec:
        spec["image"] = NEW_IMAGE
    story.step("Replace every node", "apply")
    assert set(story.machines().values()).isdisjoint(before.values())


@pytest.mark.parametrize(
    "secret", ["token", "credentials", "certificates", "encryption-key", "ssh-key"]
)
def test_rotate(story, demo, secret):
    def digests(path):
        return [on_node(server, f"cat {path} | sha256sum").stdout for server in SERVERS]

    def credentials():
        owned = demo.inventory()
        return owned["application_credentials"] + owned["s3_keys"]

    observe = {
        "token": lambda: digests(f"{DATA}/server/token"),
        "credentials": credentials,
        "certificates": lambda: digests(f"{DATA}/server/tls/serving-kube-apiserver.key"),
        "encryption-key": lambda: digests(f"{DATA}/server/cred/encryption-config.json"),
        "ssh-key": lambda: digests("$(find /home /etc/ssh -type f -path '*authorized_keys*')"),
    }[secret]
    before, machines = story.once(secret, observe), story.machines()
    story.step(f"`rotate {secret}`", "rotate", secret)
    after = observe()
    assert set(after).isdisjoint(before)
    assert (len(after), story.machines()) == (len(before), machines)


def test_repair_a_server_deleted_by_hand(story, demo):
    story.step("Delete a server by hand, and repair", "apply", after=lambda: demo.lose(SERVER))


def test_defragment_etcd(story):
    def database_files():
        inode = f"stat --format '%i %W' {DATA}/server/db/etcd/member/snap/db"
        return {on_node(server, inode).stdout for server in SERVERS}

    before = database_files()
    story.step("`etcd defrag`", "etcd", "defrag", asks=False)
    assert database_files().isdisjoint(before), "a defragmentation writes a new file"


def test_status_is_healthy(story):
    status = story.await_healthy_status()
    assert sorted(node["name"] for node in status["nodes"] if node["ready"]) == sorted(
        story.nodes()
    )
    assert sorted(member["node"] for member in status["etcd_members"]) == SERVERS
    assert [member["leader"] for member in status["etcd_members"]].count(True) == 1
    assert len(status["vip_holders"]) == 1


def test_save_a_snapshot(story, demo):
    def save():
        writes = list(story.writes)
        name = json.loads(story.cluster.rke2w("snapshot", "save", "--json").stdout)["name"]
        story.cluster.kubectl("create", "configmap", "write-0")
        return {"name": name, "writes": writes}

    name = story.once("snapshot", save)["name"]
    bucket = story.cluster.outputs()["snapshots_url"].removeprefix("s3://").partition("/")[0]
    assert name in [key.rpartition("/")[2] for key in demo.stored(bucket)]


def test_lose_quorum_and_recover(story, demo):
    def lose_two():
        demo.lose(*SERVERS[:2])

    story.step("Lose quorum, and recover", "restore", "--quorum", after=lose_two)
    assert 0 in story.stored()


def test_lose_all_servers_and_restore(story, demo):
    snapshot = story.notes["done"]["snapshot"]

    def lose_all():
        demo.lose(*story.machines().keys() & SERVERS)
        for volume in demo.cinder.get("/volumes/detail")["volumes"]:
            if any(server in (volume["name"] or "") for server in SERVERS):
                demo.discard_volume(volume["id"])
        story.writes[:] = snapshot["writes"]
        listed = json.loads(story.cluster.rke2w("snapshot", "list", "--json").stdout)["snapshots"]
        assert snapshot["name"] in [each["name"] for each in listed]

    story.step("Lose all servers, and restore", "restore", snapshot["name"], after=lose_all)
    assert 0 not in story.stored()
    story.await_healthy_status()


@pytest.mark.real_only
def test_controllers_on_the_agents_see_changes_after_the_restore(story):
    """CoreDNS runs only on agents. One that kept its watch would not learn the new name."""
    workload.deploy(story.cluster, "after-restore", replicas=1)
    workload.await_service(story.cluster, "after-restore", "after-restore", count=1)


def test_recover_a_lost_state(story):
    cluster = story.cluster
    cluster_id = story.once("cluster ID", lambda: cluster.outputs()["cluster_id"])
    shutil.rmtree(cluster.folder / ".rke2w", ignore_errors=True)
    story.step("Lose the state, and `recover`", "recover", "--cluster-id", cluster_id, asks=False)


def test_shrink_past_a_disruption_budget(story):
    cluster = story.cluster

    def be_refused():
        for agent in story.nodes().keys() - set(SERVERS):
            name = f"guarded-{agent}"
            pod = workload.pod_spec(workload.SERVE) | {"nodeName": agent}
            workload.create(cluster, "v1", "Pod", name, pod)
            budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}
            workload.create(cluster, "policy/v1", "PodDisruptionBudget", name, budget)
            workload.await_pods(cluster, name, count=1)
        before = story.machines()
        refused = cluster.rke2w("apply", "--yes", "--delete-unmanaged-pods", check=False)
        assert refused.returncode != 0
        assert "guarded-" in refused.stderr
        assert (story.machines(), story.cordoned()) == (before, [])
        pods = [pod["metadata"]["name"] for pod in cluster.objects("pods")]
        assert len([name for name in pods if name.startswith("guarded-")]) == 2

    with cluster.edited() as spec:
        spec["agent_removal_timeout"] = "30s"
        spec["agents"][0]["count"] = 1
    flags = ("--accept-downtime", "--delete-unmanaged-pods")
    story.step("Shrink a pool past a budget", "apply", *flags, after=be_refused, agents=1)


def test_destroy(story, demo):
    story.cluster.destroy("--delete-snapshots")
    settle()
    assert demo.inventory() == story.notes["done"]["inventory"]
