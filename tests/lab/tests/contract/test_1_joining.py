"""How a cluster is bootstrapped, and which nodes may join it."""

import hashlib

import pytest

from contract.layout import (
    AGENT,
    AGENT_TOKEN,
    FIRST,
    JOIN_URL,
    SECOND,
    SERVER_TOKEN,
    SUBNET,
    VIP,
    equip,
    inspect_cluster,
    kube_nodes,
    point_at_cluster,
    record,
    record_journal,
    secure_token,
    survey,
    vip_answers,
)
from helpers.bare_nodes import CONFIG, DATA, eventually, facts, rows
from helpers.site_builder import Proxy
from real.releases import NEWER_VERSION, OLDER_VERSION

pytestmark = [pytest.mark.soak, pytest.mark.real]

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
OTHER_CA_HASH = "0" * 64


def test_a_prepared_node_has_the_releases_version_and_runs_nothing():
    assert record("rke2-version", FIRST.sh("rke2 --version")).split()[2] == NEWER_VERSION
    output = record("inspect-prepared", FIRST.script("inspect"))
    assert (facts(output, "version"), facts(output, "unit")) == ([NEWER_VERSION], ["stopped"])
    assert FIRST.script("inspect-cluster", f"{VIP}:9345") == ""


@pytest.mark.parametrize(
    ("command", "config", "message"),
    [
        ("server", "{cloud-provider-name: external, node-external-ip: 192.0.2.1}", "can't set"),
        ("server", "profile: etcd", "unknown user etcd"),
        ("server --cluster-reset", f"{{server: '{JOIN_URL}', token: a}}", "server URL is set"),
        ("server --cluster-reset --cluster-reset-restore-path x", "{}", "please pass --token"),
    ],
    ids=["external-ip", "profile", "reset-with-server", "restore-without-token"],
)
def test_bad_settings_are_refused(command, config, message):
    SECOND.wipe()
    SECOND.put("/etc/rancher/rke2/config.yaml", config)
    assert message in SECOND.refusal(f"timeout 60 rke2 {command}")


def test_a_token_in_the_form_of_a_bootstrap_token_is_refused():
    SECOND.wipe()
    equip(SECOND, "abcdef.0123456789abcdef")
    SECOND.begin_start()
    SECOND.await_rejection("failed to normalize")
    record_journal("malformed-token", SECOND)
    SECOND.wipe()


def test_a_joining_server_never_bootstraps_while_the_endpoint_is_down():
    equip(SECOND, server=JOIN_URL)
    SECOND.begin_start()
    eventually(lambda: "failed to get CA certs" in SECOND.journal())
    eventually(lambda: SECOND.inspect("unit") != ["starting 0 "])
    record_journal("address-down", SECOND)
    output = record("inspect-restarting", SECOND.script("inspect"))
    state, _restarts, *rejection = facts(output, "unit")[0].split()
    assert (state, rejection, facts(output, "database")) == ("starting", [], [])
    SECOND.wipe()


def test_a_new_server_with_nobody_to_join_bootstraps_a_cluster_and_takes_the_vip(bucket):
    equip(FIRST, no_such_key=True, **{"tls-san+": ["api.example"]})
    FIRST.configure("40-snapshots", bucket.settings("saved") | {"etcd-snapshot-compress": True})
    FIRST.start()
    assert "Unknown flag --no-such-key" in FIRST.journal()
    point_at_cluster(FIRST, SERVER_TOKEN)
    assert hashlib.sha256(eventually(vip_answers).encode()).hexdigest() == FIRST.ca_hash()
    assert FIRST.sh(f"cat {DATA}/server/agent-token") == secure_token("node", AGENT_TOKEN)
    for name in (VIP, "api.example"):
        assert FIRST.kubectl(f"--tls-server-name {name} get --raw /version")
    assert not FIRST.kubectl("--tls-server-name other.example get --raw /version", check=False)
    FIRST.sees(FIRST, "Ready")
    FIRST.sees(FIRST, "EtcdIsVoter")
    assert FIRST.kubectl("get helmcharts -o name") == "helmchart.helm.cattle.io/rke2-cilium"


@pytest.mark.parametrize(
    ("mistake", "overrides", "message"),
    [
        ("wrong-token", {"token": "wrong"}, "not authorized"),
        ("other-ca", {"token": secure_token("server", "x", OTHER_CA_HASH)}, "CA hash does not"),
        ("other-range", {"service_cidr": "10.99.0.0/16"}, "critical configuration value mismatch"),
        ("taken-name", {"node_name": FIRST.name}, "duplicate node name found"),
    ],
    ids=["wrong-token", "other-ca", "other-range", "taken-name"],
)
def test_a_servers_bad_join_is_refused(mistake, overrides, message):
    equip(SECOND)
    # This node gets no kube-vip: under FIRST's name it would share that server's lease.
    SECOND.sh(f"rm {DATA}/agent/pod-manifests/kube-vip.yaml")
    point_at_cluster(SECOND, SERVER_TOKEN)
    SECOND.configure("50-test", {key.replace("_", "-"): it for key, it in overrides.items()})
    SECOND.begin_start()
    try:
        SECOND.await_rejection(message)
    finally:
        record_journal(f"server-{mistake}", SECOND)
        SECOND.wipe()
    assert len(FIRST.members()) == 1


def test_a_server_joins_as_the_only_learner_and_is_promoted(bucket):
    # test_3_snapshots.py checks the snapshots that this schedule takes in the meantime.
    schedule = {"etcd-snapshot-schedule-cron": "* * * * *", "etcd-snapshot-retention": 1}
    SECOND.configure("40-snapshots", bucket.settings("timed") | schedule | {"etcd-s3-retention": 2})
    bucket.put("timed/etcd-snapshot-another-node-1")
    proxy = Proxy(AGENT)
    SECOND.put("/etc/default/rke2-server", f"HTTP_PROXY={proxy.url}\nNO_PROXY={SUBNET}.0/24\n")

    # While etcd's peers cannot talk, the joining server stays a learner that has not started.
    rules = "for c in INPUT OUTPUT; do iptables -{} $c -p tcp --dport 2380 -j REJECT; done"
    SECOND.sh(rules.format("A"))
    equip(SECOND)
    point_at_cluster(SECOND, SERVER_TOKEN)
    SECOND.begin_start()
    try:
        eventually(lambda: len(FIRST.members()) == 2)
        record("member-list-learner", FIRST.etcdctl("member list"))
        members = rows(record("survey-learner", survey(FIRST, "member")), "member")
        assert sorted(member[:2] for member in members) == [["", True], [FIRST.name, False]]
        another = f"member add another --learner --peer-urls https://{AGENT.address}:2380"
        assert "too many learner" in FIRST.try_etcdctl(another).stderr
    finally:
        SECOND.sh(rules.format("D"))
    SECOND.await_active()
    FIRST.sees(SECOND, "EtcdIsVoter")
    FIRST.sees(SECOND, "Ready")
    assert SECOND.voters() == [FIRST.name, SECOND.name]


@pytest.mark.parametrize(
    ("mistake", "token", "message"),
    [
        ("wrong-token", "wrong", "not authorized"),
        ("other-ca", secure_token("node", "x", OTHER_CA_HASH), "CA hash does not match"),
    ],
    ids=["wrong-token", "other-ca"],
)
def test_an_agents_bad_join_is_refused(mistake, token, message):
    equip(AGENT)
    AGENT.configure("30-join", {"server": JOIN_URL, "token": token})
    AGENT.begin_start()
    try:
        AGENT.await_rejection(message)
        record(f"inspect-agent-{mistake}", AGENT.script("inspect"))
    finally:
        record_journal(f"agent-{mistake}", AGENT)
    assert not FIRST.get(f"node {AGENT.name}")


def test_an_agent_registers_with_its_labels_taints_and_provider_id():
    registration = {"node_label": ["tier=web", "old=yes"], "node_taint": ["gpu=yes:NoSchedule"]}
    equip(AGENT, cloud_provider_name="external", **registration)
    point_at_cluster(AGENT, AGENT_TOKEN)
    AGENT.start()
    FIRST.sees(AGENT, "Ready")
    record("inspect-cluster", inspect_cluster())
    node = kube_nodes()[AGENT.name]
    assert (node["voter"], node["version"], node["provider"]) == ("", OLDER_VERSION, "lab:///1")
    assert node["labels"][0]["tier"] == "web"
    # No cloud controller is there to take its taint away.
    assert {"gpu", UNINITIALIZED} <= {taint["key"] for taint in node["taints"][0]}


def test_another_password_for_a_nodes_name_is_refused():
    AGENT.put("/etc/rancher/node/password", "another\n")
    AGENT.begin_start()
    try:
        AGENT.await_rejection("Node password rejected")
    finally:
        record_journal("agent-other-password", AGENT)
        AGENT.put("/etc/rancher/node/password", f"password-of-{AGENT.name}\n")


def test_a_later_start_sets_labels_and_changes_nothing_else_of_the_node():
    equip(AGENT, machine=2, node_label=["tier=db"], node_taint=["later=yes:NoSchedule"])
    AGENT.start()
    eventually(lambda: kube_nodes()[AGENT.name]["labels"][0]["tier"] == "db", 120)
    node = kube_nodes()[AGENT.name]
    assert (node["labels"][0]["old"], node["provider"]) == ("yes", "lab:///1")
    assert {taint["key"] for taint in node["taints"][0]} & {"gpu", "later"} == {"gpu"}
    AGENT.sh(f"rm {CONFIG}/50-test.yaml")
