"""What a plan shows, and the runs that are refused or ended before they do harm."""

import json
import shutil
import signal
import socket

import pytest

from bridge.network import CLIENT
from helpers.cluster import AGENT, SERVER, Cluster, boot_id
from helpers.harness import on_node
from helpers.leaks import leaked
from helpers.manifests import PASSWORD, PASSWORD_PART, config_map, deployment, secret, thing

pytestmark = pytest.mark.real

NEW_PASSWORD = "n3w-p4ssw0rd"
RULE = {"to": "agents", "ports": 8443, "from": ["192.0.2.0/24"]}


@pytest.fixture(scope="class")
def edited(built, manifests):
    """The cluster, with edits of each kind that are not applied."""
    login = secret("database", password="${PASSWORD}")
    manifests.write("app", login, deployment("web", A="1"), config_map("old"))
    built.apply()
    applied = (manifests.folder / "app.yaml").read_text()
    manifests.write("app", login, deployment("web", replicas=2), config_map("new"))
    manifests.password.write_text(NEW_PASSWORD)
    with built.edited() as spec:
        agents = [spec["agents"][0] | {"flavor": "a4-ram8-disk0"}]
        access = spec["access"] | {"rules": [RULE]}
    with built.drafted(agents=agents, access=access):
        yield built
    manifests.password.write_text(PASSWORD)
    (manifests.folder / "app.yaml").write_text(applied)


@pytest.fixture(scope="class")
def plan(edited):
    return edited.plan()


class TestUnappliedEdits:
    def test_json_has_old_and_new(self, plan):
        def changes(fields):
            return {it["path"]: (it["old"], it["new"]) for it in fields}

        assert ("a4-ram16-disk0", "a4-ram8-disk0") in changes(plan["settings"]).values()
        (rule,) = (rule for it in plan["resources"] for rule in it["added_rules"])
        assert "8443" in rule and "192.0.2.0/24" in rule
        assert plan["cost"]["monthly_before"] > plan["cost"]["monthly"]
        objects = {it["name"]: it for it in plan["objects"] if it["file"] == "manifests/app.yaml"}
        assert (objects["new"]["change"], objects["old"]["change"]) == ("create", "delete")
        assert changes(objects["web"]["fields"])["spec.replicas"] == ("0", "2")
        assert [it["secret"] for it in objects["database"]["fields"]] == [True]

    @pytest.mark.parametrize("options", [(), ("--format", "markdown")], ids=["text", "markdown"])
    def test_text_and_markdown_have_the_same(self, edited, plan, options):
        shown = edited.rke2w("plan", *options).stdout
        for part in (
            *("a4-ram16-disk0 → a4-ram8-disk0", "8443", "spec.replicas 0 → 2", "Cost: "),
            *("ConfigMap old", "Secret database", plan["digest"]),
        ):
            assert part in shown
        assert "Widget" not in shown

    def test_neither_the_old_nor_the_new_secret_is_shown(self, edited, plan):
        assert leaked({"old": PASSWORD, "new": NEW_PASSWORD}, edited.output) == []
        assert PASSWORD_PART not in edited.output

    def test_the_digest_follows_the_secrets_and_not_the_folder(self, edited, plan, tmp_path):
        no_kubeconfig = shutil.ignore_patterns("*.rke2.yaml", "kube")
        shutil.copytree(edited.folder.parent, tmp_path / "copy", ignore=no_kubeconfig)
        copy = Cluster(tmp_path / "copy")
        assert copy.plan()["digest"] == plan["digest"]
        (copy.folder / "password").write_text("a third password")
        assert f"not {plan['digest']}" in copy.refusal("apply", "--expect", plan["digest"])

    def test_a_rotation_names_the_edits_that_hold_it_up(self, edited):
        assert "a4-ram8-disk0" in edited.refusal("rotate", "token", "--yes")

    def test_a_reboot_reboots_and_leaves_the_edits_alone(self, edited, demo):
        before, boot = demo.inventory(), boot_id(AGENT)
        edited.rke2w("reboot", AGENT, "--yes")
        assert boot_id(AGENT) != boot
        assert demo.inventory() == before
        assert edited.get("configmap", "old") and not edited.get("configmap", "new")


def test_a_change_that_locks_this_computer_out_is_refused(built, demo):
    before = demo.inventory()
    with built.drafted(access={"ssh": ["192.0.2.1/32"]}):
        refusal = built.refusal("apply", "--yes")
    assert CLIENT in refusal and "--accept-lockout" in refusal
    assert demo.inventory() == before


@pytest.mark.parametrize("command", ["apply", "destroy"])
def test_a_state_belongs_to_one_name(built, tmp_path, command):
    shutil.copytree(built.folder.parent, tmp_path / "copy")
    copy = Cluster(tmp_path / "copy")
    (copy.folder / ".rke2w/demo.age").rename(copy.folder / ".rke2w/staging.age")
    with copy.drafted(name="staging"):
        assert "belongs to the cluster demo" in copy.refusal(command, "--yes")


def test_logs_mask_a_secret_however_it_is_quoted(built):
    lines = [f"plain {PASSWORD}", f"quoted {json.dumps(json.dumps(PASSWORD))}"]
    for line in lines:
        # A unit's log includes what root has written about the unit.
        entry = f"OBJECT_SYSTEMD_UNIT=rke2-server.service\nMESSAGE=leak {line}\n"
        on_node(SERVER, "logger --journald; journalctl --sync", input=entry)
    shown = built.rke2w("logs", SERVER).stdout
    assert "leak plain" in shown and "leak quoted" in shown
    assert PASSWORD_PART not in shown


def test_status_names_a_waiting_run_and_a_signal_ends_the_wait(built, manifests):
    """A webhook that nothing serves could hold the run until `timeouts.ready`."""
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
    webhook = {
        "name": "absent.lab.test",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "objectSelector": {"matchLabels": {"held": "yes"}},
        "rules": [rule | {"resources": ["configmaps"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = "ValidatingWebhookConfiguration"
    hook = thing("admissionregistration.k8s.io/v1", kind, "absent", webhooks=[webhook])
    built.kubectl("create", "-f-", input=json.dumps(hook))
    held = config_map("held")
    held["metadata"]["labels"] = {"held": "yes"}
    manifests.write("held", held)

    with built.start("apply", "--yes") as run:
        try:
            assert any("absent.lab.test" in line for line in run.stderr)
            status = json.loads(built.rke2w("status", "--json", check=False).stdout)
            assert socket.gethostname() in status["locked_by"]
        finally:
            run.send_signal(signal.SIGTERM)
        assert "interrupted" in run.communicate(timeout=120)[1]

    built.kubectl("delete", kind, "absent")
    built.apply()
    assert built.get("configmap", "held")
