"""Only `apply` carries out edits, and no data, pod, cordon or access goes unasked.

The tests share one server and the pools `pool` and `db`, and run in order.
"""

import json

import pytest
import yaml

from bridge.network import CLIENT
from helpers import workload
from helpers.cluster import AGENT, DATA, SERVER, boot_id
from helpers.harness import UPGRADE, on_node, settle
from helpers.manifests import Manifests, config_map, thing
from helpers.probes import answers

pytestmark = [pytest.mark.soak, pytest.mark.real]

OLD_VERSION, NEW_VERSION = UPGRADE
DATABASE, VOLUME = "demo-db-1", "demo-db-1-store"
STORE = {"name": "store", "size": 1, "mount": "/var/lib/store"}
OTHER_CLIENT = "192.0.2.1"


def pools(cluster, pool=(), db=()):
    """The file's agent pools, with these further settings."""
    first, second = yaml.safe_load(cluster.file.read_text())["agents"]
    return [first | dict(pool), second | dict(db)]


def versions(cluster):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in cluster.objects("nodes")}


def losses(cluster, *options):
    return [it["subject"] for it in cluster.plan(*options)["deletes_data"]]


def volumes(project):
    return [volume["name"] for volume in project.cinder.get("/volumes")["volumes"]]


@pytest.fixture(scope="module")
def built(shared):
    shared.shrink()
    with shared.edited() as spec:
        spec["rke2_version"] = OLD_VERSION
        pool = spec["agents"][0]
        spec["agents"] = [pool, pool | {"name": "db", "data_volumes": [STORE]}]
    shared.apply()
    on_node(DATABASE, f"echo kept >{STORE['mount']}/note")
    return shared


@pytest.fixture
def edited(built, demo):
    """The file asks for an upgrade, a flavor, an object and one volume less. None may happen."""
    before, agents = (
        demo.inventory(),
        pools(built, {"flavor": "a4-ram8-disk0"}, {"data_volumes": []}),
    )
    with built.drafted(rke2_version=NEW_VERSION, agents=agents):
        Manifests(built).write("pending", config_map("pending"))
        yield built
    assert (demo.inventory(), versions(built)) == (before, {OLD_VERSION})
    assert on_node(DATABASE, f"cat {STORE['mount']}/note").stdout == "kept\n"
    assert not built.get("configmap", "pending")
    assert built.plan()["steps"] == []


def test_certificates_are_rotated_despite_edits(edited):
    def certificates():
        nodes = (SERVER, AGENT, DATABASE)
        return {on_node(it, f"cat {DATA}/agent/client-kubelet.crt").stdout for it in nodes}

    before = certificates()
    done = edited.rke2w("rotate", "certificates", "--yes")
    assert certificates().isdisjoint(before)
    assert "left alone" in done.stdout + done.stderr


def test_a_reboot_despite_edits_keeps_an_operators_cordon(edited):
    boot = boot_id(DATABASE)
    edited.kubectl("cordon", DATABASE)
    edited.rke2w("reboot", DATABASE, "--yes")
    assert boot_id(DATABASE) != boot
    assert edited.get("node", DATABASE)["spec"]["unschedulable"]
    edited.kubectl("uncordon", DATABASE)


def test_the_latest_snapshot_is_restored_despite_edits(edited):
    edited.save_snapshot()
    edited.kubectl("create", "configmap", "between")
    edited.save_snapshot()
    edited.kubectl("create", "configmap", "after")
    edited.rke2w("restore", "latest", "--yes")
    assert edited.get("configmap", "between") and not edited.get("configmap", "after")


def test_an_unmanaged_pod_is_named_and_needs_its_flag(built):
    pod = workload.pod_spec(workload.SERVE) | {"nodeName": AGENT}
    workload.create(built, "v1", "Pod", "lonely", pod)
    workload.await_pods(built, "lonely", count=1)
    boot = boot_id(AGENT)
    refusal = built.refusal("reboot", AGENT, "--yes", "--delete-data")
    assert "default/lonely" in refusal and "--delete-unmanaged-pods" in refusal
    assert built.get("pod", "lonely") and boot_id(AGENT) == boot

    done = built.rke2w("reboot", AGENT, "--yes", "--delete-unmanaged-pods")
    assert f"Pod default/lonely, on {AGENT}" in done.stdout
    assert not built.get("pod", "lonely") and boot_id(AGENT) != boot
    assert not built.get("node", AGENT)["spec"].get("unschedulable")


def test_a_local_volume_is_data_if_its_disk_goes(built, demo):
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": [DATABASE]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
    }
    for name, path in {"on-root": "/srv/a", "on-volume": f"{STORE['mount']}/a"}.items():
        volume = thing("v1", "PersistentVolume", name, spec=spec | {"local": {"path": path}})
        built.kubectl("create", "-f-", input=json.dumps(volume))
    before = demo.inventory()
    refusal = built.refusal("replace", DATABASE, "--yes")
    assert "PersistentVolume on-root" in refusal and "--delete-data" in refusal
    assert "on-volume" not in refusal
    with built.drafted(agents=pools(built, db={"count": 0})):
        assert sorted(losses(built)) == [
            f"PersistentVolume on-root on {DATABASE}",
            f"PersistentVolume on-volume on {DATABASE}",
            f"the volume {VOLUME}",
        ]
    assert demo.inventory() == before
    built.kubectl("delete", "persistentvolume", "on-root", "on-volume", "--wait=false")
    for name in ("on-root", "on-volume"):
        # The stand-in has no controller that would release them.
        release = ("--type=merge", '--patch={"metadata":{"finalizers":null}}')
        built.kubectl("patch", "persistentvolume", name, *release, check=False)


def test_a_pool_is_applied_without_another_pools_edit(built, demo):
    """The other pool's node is stopped and has no Node, so nothing shows that it was a member."""
    demo.act(demo.servers()[DATABASE]["id"], "os-stop", until="SHUTOFF")
    built.kubectl("delete", "node", DATABASE)
    before, agents = demo.inventory(), pools(built, {"labels": {"tier": "web"}}, {"count": 0})
    with built.edited() as spec:
        spec["agents"] = agents
    built.apply("--pool", "pool")
    assert built.get("node", AGENT)["metadata"]["labels"]["tier"] == "web"
    assert demo.inventory() == before


def test_a_data_volume_goes_only_with_the_flag(built, demo):
    before = demo.inventory()
    assert losses(built) == [f"the volume {VOLUME}"]
    assert "--delete-data" in built.refusal("apply", "--yes")
    with built.drafted(protect=True):
        assert "--unprotect" in built.refusal("apply", "--yes", "--delete-data")
    assert demo.inventory() == before and VOLUME in volumes(demo)

    built.apply("--delete-data")
    assert VOLUME not in volumes(demo) and DATABASE not in demo.servers()


def test_this_computer_is_shut_out_only_with_the_flag_and_at_the_end(built, demo):
    (address,) = (
        it["floating_ip_address"] for it in demo.neutron.get("/floatingips")["floatingips"]
    )
    with built.drafted(access={"ssh": [f"{OTHER_CLIENT}/32"], "api": [f"{CLIENT}/32"]}):
        assert "--accept-lockout" in built.refusal("apply", "--yes")
        assert answers(address, 22)
        built.apply("--accept-lockout")
        settle()
        assert answers(address, 22, OTHER_CLIENT) and not answers(address, 22)
    built.apply()
    assert built.plan()["steps"] == []
