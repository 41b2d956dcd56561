"""The inspections, the manifests, and the tasks that leave the servers running."""

import base64
import gzip
import hashlib
import json
import time

import pytest

from contract.layout import (
    AGENT,
    FIRST,
    MANIFESTS,
    SECOND,
    SERVERS,
    VIP,
    VOLUME,
    equip,
    inspect_cluster,
    kube_nodes,
    record,
    survey,
    vip_holder,
)
from helpers.bare_nodes import TaskError, can_grow_mounted_ext4, eventually, facts, rows
from helpers.harness import LAB, run
from real.releases import NEWER_VERSION, OLDER_VERSION, TEST_IMAGE

pytestmark = [pytest.mark.soak, pytest.mark.real]

GUARDED_POD = f"""
apiVersion: v1
kind: Pod
metadata: {{name: guarded, labels: {{app: guarded}}}}
spec:
  nodeName: {AGENT.name}
  terminationGracePeriodSeconds: 1
  containers: [{{name: app, image: "{TEST_IMAGE}", command: [sleep, "3600"]}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: guarded}}
spec: {{minAvailable: 1, selector: {{matchLabels: {{app: guarded}}}}}}
"""
CONFIG_MAP = """---
apiVersion: v1
kind: ConfigMap
metadata: {{name: {name}, namespace: default}}
"""


def test_a_nodes_inspection_finds_its_ca_certificates_and_database():
    for node in (FIRST, AGENT):
        output = record(f"inspect-{node.role}", node.script("inspect"))
        assert facts(output, "ca") == [f"{FIRST.ca_hash()}  -"]
        (end,) = facts(output, "certificates-expire")
        assert round((int(end) - time.time()) / 86400) == 365
        for name in ("database", "etcd-healthy"):
            assert bool(facts(output, name)) == (node is FIRST)
    record("etcd-health", FIRST.sh("curl -s http://127.0.0.1:2381/health?exclude=NOSPACE"))


def test_the_clusters_inspection_finds_the_voters_and_the_ca_behind_the_vip():
    assert {name for name, node in kube_nodes().items() if node["voter"] == "True"} == {
        server.name for server in SERVERS
    }
    assert eventually(lambda: facts(inspect_cluster(), "vip-ca")) == [f"{FIRST.ca_hash()}  -"]


def test_the_survey_finds_the_leader_the_vip_and_the_helm_jobs():
    FIRST.perform("await-charts", "rke2-cilium")
    output = record("survey", survey(vip_holder(), "holds-vip", "member", "job"))
    record("member-list", FIRST.etcdctl("member list"))
    record("endpoint-status", FIRST.etcdctl("endpoint status --write-out json"))
    members = sorted(rows(output, "member"))
    assert [member[:2] for member in members] == [[server.name, False] for server in SERVERS]
    assert sorted(is_leader for *_, is_leader in members) == [False, True]
    assert rows(output, "job") == [["helm-install-rke2-cilium", "True"]]


def test_a_task_quotes_why_etcd_refuses():
    record("etcdctl-refused", FIRST.try_etcdctl("member remove 1234").stderr)
    answer = FIRST.run_script(". prelude.sh\n. etcd.sh\npatience=60 ask_etcd member remove 1234")
    assert answer.stdout == "waiting etcd: Error: etcdserver: member not found\n"


def config_maps(*names):
    return "".join(CONFIG_MAP.format(name=name) for name in names) or "# nothing\n"


def present_config_maps():
    listed = FIRST.kubectl("--namespace default get configmaps -o name").split()
    return {name.removeprefix("configmap/") for name in listed} - {"kube-root-ca.crt"}


def is_applied(name, text):
    checksum = hashlib.sha256(text.encode()).hexdigest()
    return f"{name} {checksum}" in facts(inspect_cluster(), "manifest")


def deploy(name, text):
    FIRST.put(f"{MANIFESTS}/{name}.yaml", text)
    eventually(lambda: is_applied(name, text), 120)


def test_a_manifest_prunes_what_it_drops_unless_another_has_taken_it_over():
    deploy("maps", config_maps("kept", "dropped", "moved"))
    deploy("heir", config_maps("moved"))
    deploy("maps", config_maps("kept"))
    assert present_config_maps() == {"kept", "moved"}
    FIRST.sh(f"rm {MANIFESTS}/heir.yaml")
    deploy("maps", config_maps())
    assert present_config_maps() == {"moved"}


def test_an_object_has_the_marks_by_which_rke2w_takes_it_over():
    addon, prefix = "user-marked-0123456789", "objectset.rio.cattle.io"
    budget = GUARDED_POD.partition("---")[2].replace("{name: guarded}", "{name: marked}")
    deploy(addon, f"{config_maps('marked')}data: {{a: b}}\n---{budget}")
    kinds = FIRST.get(f"addon {addon}")["metadata"]["annotations"]["addon.k3s.cattle.io/gvks"]
    assert sorted(kinds.split(";")) == [
        "/v1, Kind=ConfigMap",
        "policy/v1, Kind=PodDisruptionBudget",
    ]

    metadata = FIRST.get("configmap marked -n default --show-managed-fields")["metadata"]
    packed = metadata["annotations"].pop(f"{prefix}/applied")
    owner = {
        f"{prefix}/id": "",
        f"{prefix}/owner-gvk": "k3s.cattle.io/v1, Kind=Addon",
        f"{prefix}/owner-name": addon,
        f"{prefix}/owner-namespace": "kube-system",
    }
    digest = hashlib.sha1("".join(owner.values()).encode()).hexdigest()
    assert (metadata["annotations"], metadata["labels"]) == (owner, {f"{prefix}/hash": digest})
    assert not packed.endswith("=")
    assert json.loads(gzip.decompress(base64.b64decode(f"{packed}==")))["data"] == {"a": "b"}
    (entry,) = metadata["managedFields"]
    assert (entry["manager"], entry["operation"]) == (f"deploy@{FIRST.name}", "Update")

    FIRST.perform("remove-users-manifests")
    assert "user-" not in FIRST.sh(f"ls {MANIFESTS}")
    FIRST.kubectl(f"delete addon {addon}")
    # Once RKE2 has applied a later file, it has also seen that this one is gone.
    deploy("maps", config_maps("kept"))
    FIRST.kubectl("-n default delete configmap/marked pdb/marked")


def test_a_manifest_that_fails_keeps_its_old_checksum():
    deploy("maps", config_maps("kept", "dropped"))
    FIRST.put(f"{MANIFESTS}/maps.yaml", config_maps("kept", "Not_A_Name", "new"))
    eventually(lambda: "ApplyManifestFailed" in FIRST.kubectl("get events"), 120)
    assert is_applied("maps", config_maps("kept", "dropped"))
    # The rest of the manifest is still applied.
    assert present_config_maps() - {"moved"} == {"kept", "new"}
    deploy("maps", config_maps())


def test_charts_are_awaited_and_a_manifest_that_starts_with_a_brace_must_be_json():
    FIRST.waits("the job helm-install-absent", "await-charts", "absent")
    unapplied = f"{MANIFESTS}/rke2w-chart-odd.yaml"
    FIRST.put(unapplied, "{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}}\n")
    eventually(lambda: "rke2w-chart-odd.yaml: invalid character" in FIRST.journal(), 120)
    FIRST.waits("RKE2 to apply rke2w-chart-odd", "await-charts", "rke2-cilium")
    FIRST.sh(f"rm {unapplied}")


def test_labels_and_taints_change():
    FIRST.perform("relabel", AGENT.name, "a=1:NoSchedule", "--", "tier=web")
    FIRST.perform(
        "relabel", AGENT.name, "a:NoSchedule-", "b:PreferNoSchedule", "--", "tier-", "x=y"
    )
    node = kube_nodes()[AGENT.name]
    assert node["labels"][0].keys() & {"tier", "x"} == {"x"}
    assert {taint["key"] for taint in node["taints"][0]} & {"a", "b"} == {"b"}


@pytest.mark.parametrize(
    ("mistake", "change"),
    [
        ("label", ("--", "a=not a value")),
        ("label-key", ("--", "a/b/c=d")),
        ("taint", ("a=1:Sometimes", "--")),
    ],
    ids=["label", "label-key", "taint"],
)
def test_a_change_that_kubernetes_refuses_fails_at_once(mistake, change):
    with pytest.raises(TaskError, match=r"[Ii]nvalid") as failure:
        FIRST.perform("relabel", AGENT.name, *change)
    record(f"kubectl-invalid-{mistake}", str(failure.value))


def test_a_drain_waits_for_a_budget_unless_told_not_to():
    FIRST.kubectl("apply -f -", input=GUARDED_POD)
    eventually(lambda: FIRST.get("pdb guarded")["status"]["currentHealthy"] == 1)
    answer = record("drain-held", FIRST.waits("the drain", "drain", AGENT.name))
    for kind in ("pod", "budget"):
        assert ["kube-system", "guarded"] in (row[:2] for row in rows(answer, kind))
    FIRST.perform("drain", AGENT.name, "--disable-eviction")
    assert (FIRST.get("pod guarded"), kube_nodes()[AGENT.name]["cordoned"]) == ({}, "true")
    FIRST.perform("uncordon", AGENT.name)
    assert kube_nodes()[AGENT.name]["cordoned"] == ""


@pytest.mark.parametrize("task", ["drain", "uncordon", "forget", "remove-member"])
def test_a_task_for_a_deleted_node_succeeds(task):
    eventually(lambda: FIRST.attempt(task, "nobody") == "done", 60)
    assert len(kube_nodes()) == 3


def test_the_wait_for_a_kubelet_needs_a_fresh_report():
    now = int(time.time())
    FIRST.perform("await-kubelet", AGENT.name, now)
    FIRST.waits("to report", "await-kubelet", AGENT.name, now + 3600)
    FIRST.waits("to register", "await-kubelet", "nobody", 0)


def test_a_release_is_staged_and_installed():
    AGENT.perform("release", "stage", NEWER_VERSION)
    assert AGENT.inspect("version") == [OLDER_VERSION]
    AGENT.perform("release", "install", NEWER_VERSION)
    assert (AGENT.inspect("version"), AGENT.inspect("needs-restart")) == ([NEWER_VERSION], [""])
    AGENT.script("start", "agent")
    eventually(lambda: kube_nodes()[AGENT.name]["version"] == NEWER_VERSION)


def test_a_file_system_grows_with_its_volume():
    AGENT.control("attach", VOLUME, "1G")
    AGENT.sh(
        f"""mkdir -p /dev/disk/rke2w; ln -s /dev/disk/by-id/virtio-{VOLUME} /dev/disk/rke2w/data
        mkfs.ext4 -q /dev/disk/rke2w/data; mount /dev/disk/rke2w/data /mnt"""
    )
    AGENT.waits("the disk data to have 2 GiB", "grow", "data=2")
    AGENT.perform("grow", "data=1")
    run(LAB / "node", "volume", VOLUME, "2G")
    if not can_grow_mounted_ext4():
        with pytest.raises(TaskError, match="Permission denied to resize"):
            AGENT.perform("grow", "data=2")
        pytest.skip("the host lacks CAP_SYS_RESOURCE")
    AGENT.perform("grow", "data=2")
    assert int(AGENT.sh("findmnt -bno SIZE /mnt")) > 1.8 * 2**30


def test_the_vips_holder_hands_it_to_another_server():
    holder = vip_holder()
    other = SECOND if holder is FIRST else FIRST
    holder.perform("yield-vip", VIP)
    eventually(lambda: other.has_address(VIP))
    assert not holder.has_address(VIP)
    equip(holder)
