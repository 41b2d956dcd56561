"""Manifests across a takeover, a restore and an interruption, and those that must wait or fail.

The tests share one server and one agent, and run in order.
"""

import hashlib

import pytest
import yaml

from helpers.cluster import DATA, SERVER
from helpers.harness import IS_REAL, on_node
from helpers.manifests import (
    Manifests,
    chart,
    config_map,
    custom,
    definition,
    deployment,
    namespace,
    secret,
    thing,
)
from rke2w_lab.cloud import wait_for

pytestmark = [pytest.mark.soak, pytest.mark.real]

FOLDER = f"{DATA}/server/manifests"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def shop(**more):
    """An object of each sort. `more` goes into each of those that take any field."""
    return [
        namespace("shop"),
        config_map("settings", "shop", kept="a", **more),
        secret("login", "shop", kept="a", **more),
        deployment("web", "shop", kept="a", **more),
        thing("v1", "PersistentVolumeClaim", "data", "shop", spec=CLAIM | {"storageClassName": ""}),
        definition("Widget"),
        custom("Widget", "one", kept="a", **more),
        chart("greeter"),
    ]


def give_to_rke2(cluster, stem, *objects):
    """Puts a manifest where release 0.1.0 put it, and waits until RKE2 has applied it."""
    name = f"user-{stem}-{hashlib.sha256(stem.encode()).hexdigest()[:10]}"
    text = yaml.dump_all(objects, explicit_start=True)
    on_node(SERVER, f"cat >{FOLDER}/.new; mv {FOLDER}/.new {FOLDER}/{name}.yaml", input=text)

    def checksum():
        return cluster.get("addon", name, "-n", "kube-system").get("spec", {}).get("checksum")

    wait_for(f"RKE2 to apply {name}", checksum)


def assert_taken_over(cluster):
    assert on_node(SERVER, f"find {FOLDER} -name 'user-*'").stdout == ""
    assert "/user-" not in cluster.kubectl("get", "addons", "-A", "-o", "name").stdout
    stored = cluster.kubectl(
        *("get", "--show-managed-fields", "-oyaml", "-f-"), input=yaml.dump_all(shop())
    ).stdout
    assert [word for word in ("dropped", "objectset.rio", "deploy@") if word in stored] == []
    assert not cluster.get("configmap", "withdrawn")
    assert cluster.plan()["steps"] == []


@pytest.fixture(scope="module")
def manifests(shared):
    shared.shrink()
    manifests = Manifests(shared)
    shared.apply()
    return manifests


@pytest.fixture(scope="module")
def released(shared, manifests):
    """The UIDs of objects that RKE2 has applied, and a snapshot of that time."""
    give_to_rke2(shared, "shop", *shop(dropped="b"), config_map("withdrawn"))
    shared.kubectl("create", "secret", "generic", "by-hand", "-n", "shop")
    return shared.uids(*shop()), shared.save_snapshot()


def test_objects_that_rke2_has_applied_are_taken_over_as_they_are(shared, manifests, released):
    uids, _ = released
    manifests.write("shop", *shop())
    shown = {it["name"]: it for it in shared.plan()["objects"]}
    assert shown["withdrawn"]["change"] == "delete"
    for name in ("settings", "login", "web", "one"):
        assert shown[name]["fields"], name
        assert shown[name]["change"] == "update"

    shared.apply()
    assert shared.uids(*shop()) == uids
    assert_taken_over(shared)


def test_a_snapshot_from_before_the_takeover_is_taken_over_again(shared, manifests, released):
    uids, snapshot = released
    manifests.rename("shop", "store")
    shared.rke2w("restore", snapshot, "--yes")
    assert shared.get("configmap", "withdrawn")
    shared.apply()
    assert shared.uids(*shop()) == uids
    assert shared.get("secret", "by-hand", "-n", "shop")
    assert_taken_over(shared)


def test_a_restore_across_a_rename_deletes_nothing(shared, manifests, released):
    uids, snapshot = released[0], shared.save_snapshot()
    manifests.rename("store", "market")
    manifests.write("later", config_map("later"))
    shared.apply()
    shared.rke2w("restore", snapshot, "--yes")
    assert shared.uids(*shop()) == uids
    assert not shared.get("configmap", "later")

    assert [(it["change"], it["name"]) for it in shared.plan()["objects"]] == [("create", "later")]
    shared.apply()
    assert shared.uids(*shop()) == uids
    assert shared.get("configmap", "later") and shared.get("secret", "by-hand", "-n", "shop")


def test_a_rename_that_is_killed_and_undone_deletes_nothing(shared, manifests, released):
    manifests.rename("market", "bazaar")
    manifests.write("never", config_map("early"), custom("Absent", "never"))
    shared.apply_and_kill("the first object", lambda: shared.get("configmap", "early"))
    manifests.rename("bazaar", "market")
    manifests.remove("never")
    shared.apply()
    assert shared.uids(*shop()) == released[0]
    assert not shared.get("configmap", "early")


def test_a_kind_that_nothing_makes_fails_with_its_file(shared, manifests):
    manifests.write("never", custom("Absent", "never"))
    refusal = shared.refusal("apply", "--yes")
    manifests.remove("never")
    assert "manifests/never.yaml" in refusal and "no kind Absent" in refusal
    assert "gave up" not in refusal


def test_an_object_waits_for_the_crd_that_an_operator_makes(shared, manifests):
    manifests.write("gadgets", custom("Gadget", "one"), deployment("operator"))
    with shared.start("apply", "--yes") as run:
        assert any("no kind Gadget" in line for line in run.stderr)
        shared.kubectl("create", "-f-", input=yaml.dump(definition("Gadget")))
        told = run.communicate()[1]
    assert run.returncode == 0, told
    assert shared.get("gadget", "one")


@pytest.mark.real_only
def test_an_object_waits_for_the_crd_of_a_chart(shared, manifests):
    gizmos = chart("gizmos", template=yaml.dump(definition("Gizmo")))
    manifests.write("gizmos", custom("Gizmo", "one"), gizmos)
    shared.apply()
    assert shared.get("gizmo", "one")


@pytest.mark.real_only
@pytest.mark.parametrize("stage", ["install", "upgrade"])
def test_a_failing_chart_fails_with_its_file_and_helms_reason(shared, manifests, stage):
    manifests.write("wordless", chart("wordless", values="other: 1"))
    # The second run finds the chart applied, and must not take it for installed.
    for _ in range(2):
        refusal = shared.refusal("apply", "--yes")
        assert "manifests/wordless.yaml" in refusal and "a word is needed" in refusal
        assert "gave up" not in refusal
    assert bool(shared.get("configmap", "wordless")) == (stage == "upgrade")

    manifests.write("wordless", chart("wordless", values=f"word: {stage}"))
    shared.apply()
    assert shared.get("configmap", "wordless")["data"] == {"word": stage}


def test_each_kind_of_data_is_listed_and_goes_only_with_the_flag(shared, manifests, released):
    manifests.write("market")
    assert {it["subject"] for it in shared.plan()["deletes_data"]} == {
        "Namespace shop",
        "PersistentVolumeClaim shop/data",
        "CustomResourceDefinition widgets.lab.test",
        "HelmChart kube-system/greeter",
    }
    assert "--delete-data" in shared.refusal("apply", "--yes")
    assert shared.uids(*shop()) == released[0]

    typed = shared.on_terminal("apply", typed="demo")
    assert typed.returncode == 0, typed.stderr
    assert not shared.get("namespace", "shop") and not shared.get("crd", "widgets.lab.test")
    if IS_REAL:
        wait_for("the release to go", lambda: not shared.get("configmap", "greeter"))
    assert shared.plan()["steps"] == []
