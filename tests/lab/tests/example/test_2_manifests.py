"""Manifests are objects, not files, and none with data goes unasked."""

import base64

import pytest
import yaml

from helpers.cluster import DATA, SERVER
from helpers.harness import IS_REAL, on_node
from helpers.manifests import (
    PASSWORD,
    PASSWORD_PART,
    chart,
    config_map,
    custom,
    definition,
    deployment,
    namespace,
    secret,
    thing,
)

pytestmark = pytest.mark.real

SHOP = [namespace("shop"), config_map("prices", "shop", tea="3")]
LOGIN = secret("login", "shop", password="${PASSWORD}")
WIDGETS = [custom("Widget", "one", size=1), definition("Widget")]


def test_objects_are_applied_in_the_order_that_they_need(built, manifests):
    manifests.write("a", LOGIN, *WIDGETS, chart("greeter", "word: ${PASSWORD}"))
    manifests.write("shop", *reversed(SHOP))
    built.apply()
    assert built.get("widget", "one")["spec"] == {"size": 1}
    stored = built.get("secret", "login", "-n", "shop")["data"]["password"]
    assert base64.b64decode(stored).decode() == PASSWORD
    assert on_node(SERVER, f"find {DATA}/server/manifests -name 'user-*'").stdout == ""


def test_a_secret_in_a_charts_values_stays_one_value(built):
    values = built.get("helmchart", "greeter", "-n", "kube-system")["spec"]["valuesContent"]
    assert yaml.safe_load(values) == {"word": PASSWORD}
    assert built.get("job", "helm-install-greeter", "-n", "kube-system")["status"]["succeeded"]
    if IS_REAL:
        assert built.get("configmap", "greeter")["data"] == {"word": PASSWORD}


def test_a_copy_of_a_manifest_is_refused(built, manifests):
    manifests.write("shop copy", *SHOP)
    refusal = built.refusal("apply", "--yes")
    manifests.remove("shop copy")
    for part in ("Namespace shop", "manifests/shop copy.yaml", "manifests/shop.yaml"):
        assert part in refusal


def test_moving_and_renaming_change_no_object(built, manifests):
    before = built.uids(*SHOP, LOGIN, *WIDGETS)
    manifests.rename("shop", "store")
    manifests.write("a", chart("greeter", "word: ${PASSWORD}"))
    manifests.write("z", *reversed(WIDGETS), LOGIN)
    assert "Nothing to do." in built.apply().stdout
    assert built.uids(*SHOP, LOGIN, *WIDGETS) == before


def test_a_namespace_goes_only_with_the_flags_that_say_so(built, manifests):
    manifests.write("orders", namespace("orders"), config_map("note"))
    built.apply()
    manifests.write("orders")
    plan = built.plan()
    (loss,) = plan["deletes_data"]
    assert (loss["subject"], "orders.yaml" in loss["cause"]) == ("Namespace orders", True)

    assert "--delete-data" in built.refusal("apply", "--yes")
    assert "--delete-data" in built.refusal("apply", "--expect", plan["digest"])
    assert "cancelled" in built.on_terminal("apply", typed="y").stderr
    with built.drafted(protect=True):
        refusal = built.refusal("apply", "--yes", "--delete-data")
    assert "protected" in refusal and "Namespace orders" in refusal
    assert built.get("namespace", "orders") and built.get("configmap", "note")

    shown = built.apply("--delete-data").stdout
    assert "2 to delete" in shown and "Deletes data" in shown
    assert not built.get("namespace", "orders") and not built.get("configmap", "note")


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (deployment("web", replicas=-1), "must be greater than or equal to 0"),
        (config_map("typo") | {"date": {}}, "date: field not declared in schema"),
        (thing("v1", "Service", "odd", spec={"type": "${PASSWORD}"}), "spec.type"),
    ],
    ids=["value", "field", "secret"],
)
def test_a_refused_object_fails_with_its_file_and_the_reason(built, manifests, refused, reason):
    manifests.write("wrong", refused)
    refusal = built.refusal("apply", "--yes")
    manifests.remove("wrong")
    assert "manifests/wrong.yaml" in refusal and reason in refusal
    assert "gave up" not in refusal


def test_the_secret_was_never_printed(built):
    assert built.plan()["steps"] == []
    assert PASSWORD_PART not in built.output
