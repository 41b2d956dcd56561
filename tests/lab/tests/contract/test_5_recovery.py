"""Lost quorum, the removal of a member, expired certificates, a full etcd and a restore."""

import json
import time

import pytest

from contract.layout import (
    AGENT,
    FIRST,
    ROTATED_TOKEN,
    SECOND,
    SERVER_TOKEN,
    VIP,
    equip,
    inspect_cluster,
    kube_nodes,
    point_at_cluster,
    record,
    reset_input,
    survey,
    vip_answers,
)
from helpers.bare_nodes import DATA, KUBECONFIG, TaskError, eventually, facts

pytestmark = [pytest.mark.soak, pytest.mark.real]

HEALTH = "curl --silent --max-time 20 http://127.0.0.1:2381/health?exclude=NOSPACE"
TLS = f"{DATA}/server/tls"


def test_a_databases_file_has_its_raft_index():
    def index_of_etcd():
        (member,) = json.loads(FIRST.etcdctl("endpoint status --write-out json"))
        return member["Status"]["raftIndex"]

    def index_on_disk():
        return max(map(int, facts(FIRST.script("inspect-etcd-data"), "index")))

    earlier = index_of_etcd()
    eventually(lambda: index_on_disk() >= earlier, 60)
    assert index_on_disk() <= index_of_etcd()


def test_without_quorum_there_is_no_vip_and_the_tasks_wait():
    SECOND.control("stop", "--hard")
    eventually(lambda: not FIRST.inspect("etcd-healthy"))
    record("etcd-health-no-quorum", FIRST.sh(HEALTH, check=False))
    assert facts(record("inspect-no-quorum", FIRST.script("inspect")), "database")
    eventually(lambda: not FIRST.has_address(VIP))
    assert not vip_answers()
    assert FIRST.script("inspect-cluster", f"{VIP}:9345") == ""
    record("waiting-for-api", FIRST.waits("the Kubernetes API", "forget", "nobody"))
    record("waiting-for-etcd", FIRST.waits("etcd", "remove-member", SECOND.name))


def test_a_reset_keeps_the_data_and_drops_the_other_member():
    secrets = reset_input(ROTATED_TOKEN)
    with pytest.raises(TaskError, match="RKE2 is running"):
        FIRST.perform("reset", "quorum", stdin=secrets)
    FIRST.perform("halt", VIP)
    assert not FIRST.sh("pidof etcd kube-apiserver kube-vip", check=False)
    record("kubectl-refused", FIRST.kubectl("get nodes 2>&1", check=False))
    FIRST.perform("reset", "quorum", stdin=secrets)
    assert FIRST.inspect("unit") == ["stopped"]
    # This server's `server:` setting is the VIP, which no node holds.
    FIRST.start()
    assert FIRST.voters() == [FIRST.name]
    assert FIRST.get("configmap later")
    FIRST.sees(SECOND, "EtcdIsVoter", "False")
    FIRST.sees(SECOND, "Ready", "Unknown")
    record("inspect-cluster-dead-server", inspect_cluster())


def test_a_dropped_member_joins_again_once_its_data_is_set_aside():
    SECOND.control("start")
    eventually(lambda: SECOND.sh("systemctl is-active basic.target", check=False) == "active")
    SECOND.perform("halt", VIP)
    SECOND.perform("set-data-aside", "quorum")
    assert SECOND.inspect("database") == []
    eventually(vip_answers)
    SECOND.start()
    FIRST.sees(SECOND, "EtcdIsVoter")
    assert SECOND.get("configmap later") == FIRST.get("configmap later")


def test_the_leader_is_removed_and_forgotten():
    (heir,) = (member["ID"] for member in FIRST.members() if SECOND.name in member["name"])
    FIRST.etcdctl(f"move-leader {heir:x}")
    FIRST.perform("remove-member", SECOND.name)
    assert FIRST.voters() == [FIRST.name]
    with pytest.raises(TaskError, match="only voter"):
        FIRST.perform("remove-member", FIRST.name)
    SECOND.perform("halt", VIP)
    FIRST.perform("forget", SECOND.name)
    assert sorted(kube_nodes()) == [FIRST.name, AGENT.name]
    assert not FIRST.get(f"secret {SECOND.name}.node-password.rke2")
    SECOND.control("stop", "--hard")


def raise_alarm_of_full_database():
    """Sends etcd's gRPC call `Alarm` as raw bytes, as etcdctl has no command to raise one."""
    member, varint = FIRST.members()[0]["ID"], b""
    while member >= 0x80:
        member, varint = member >> 7, varint + bytes([member & 0x7F | 0x80])
    activate, no_space = b"\x08\x01", b"\x18\x01"
    message = activate + b"\x10" + varint + bytes([member]) + no_space
    frame = "".join(f"\\x{byte:02x}" for byte in len(message).to_bytes(5, "big") + message)
    FIRST.sh(
        f"""cd {TLS}/etcd; printf '{frame}' | curl --silent --show-error --http2 --data-binary @- \
          --cacert server-ca.crt --cert server-client.crt --key server-client.key \
          --header 'Content-Type: application/grpc' --header 'TE: trailers' --output /dev/null \
          https://127.0.0.1:2379/etcdserverpb.Maintenance/Alarm"""
    )


def test_a_full_etcd_counts_as_healthy_and_a_defragmentation_ends_its_alarm():
    raise_alarm_of_full_database()
    try:
        record("alarm-list-full", FIRST.etcdctl("alarm list"))
        record("survey-full", survey(FIRST, "etcd-full"))
        assert FIRST.inspect("etcd-healthy")
    finally:
        FIRST.perform("defragment", "defrag")
    assert FIRST.etcdctl("alarm list") == ""
    assert "defrag" in FIRST.inspect("mark")


def test_expired_certificates_are_renewed_and_the_vip_returns():
    # RKE2 renews its certificates as it starts, so the test expires one while RKE2 runs.
    eventually(vip_answers)
    FIRST.sh(
        f"""cd {TLS}
        openssl x509 -in client-admin.crt -CA client-ca.crt -CAkey client-ca.key -out expired \
          -not_before 20200101000000Z -not_after 20210101000000Z
        mv expired client-admin.crt
        key=client-certificate-data
        config=$(sed "s|$key: .*|$key: $(base64 -w0 client-admin.crt)|" {KUBECONFIG})
        echo "$config" >{KUBECONFIG}
        kill {FIRST.container_process("kube-vip")}"""
    )
    eventually(lambda: not FIRST.has_address(VIP))
    output = record("inspect-expired", FIRST.script("inspect"))
    assert int(facts(output, "certificates-expire")[0]) < time.time()
    record("kubectl-expired", FIRST.kubectl("get nodes 2>&1", check=False))
    assert FIRST.script("inspect-cluster", f"{VIP}:9345") == ""

    for node in (FIRST, AGENT):
        kubelet_certificate = node.sh(f"cat {DATA}/agent/client-kubelet.crt")
        node.perform("renew-certificates", "renew")
        node.start()
        assert int(node.inspect("certificates-expire")[0]) > time.time() + 364 * 86400
        eventually(vip_answers)
        assert node.sh(f"cat {DATA}/agent/client-kubelet.crt") != kubelet_certificate


def test_a_new_machine_is_restored_only_with_a_valid_key_and_the_snapshots_token(bucket):
    (snapshot,) = (name for name in bucket.stored("saved") if name.startswith("old-"))
    FIRST.perform("halt", VIP)
    FIRST.wipe()
    equip(FIRST, ROTATED_TOKEN, machine=2)
    FIRST.configure("30-join", {"server": f"https://{VIP}:9345"})
    FIRST.configure("40-snapshots", bucket.settings("saved", bucket.key | {"secret": "wrong"}))
    restore = ("reset", "restore", "bucket", snapshot)
    with pytest.raises(TaskError, match="failed to initialize S3 client"):
        FIRST.perform(*restore, stdin=reset_input(SERVER_TOKEN))
    with pytest.raises(TaskError, match="different token"):
        FIRST.perform(*restore, stdin=reset_input(ROTATED_TOKEN, **bucket.login()))
    FIRST.perform(*restore, stdin=reset_input(SERVER_TOKEN, **bucket.login()))
    assert AGENT.inspect("ca") == FIRST.inspect("ca")

    equip(FIRST, SERVER_TOKEN, machine=2)
    point_at_cluster(FIRST, SERVER_TOKEN)
    FIRST.configure("40-snapshots", bucket.settings("saved"))
    FIRST.start()
    assert FIRST.get("secret kept")["data"] == {"a": "Yg=="}
    assert not FIRST.get("configmap later")


def test_the_restored_server_registers_again_with_its_machines_id():
    assert kube_nodes()[FIRST.name]["provider"] == "lab:///1"
    FIRST.perform("reregister", FIRST.name)
    FIRST.start()
    eventually(lambda: kube_nodes().get(FIRST.name, {}).get("provider") == "lab:///2")
    FIRST.perform("reregister", FIRST.name)
    FIRST.perform("forget", SECOND.name)
    assert (FIRST.inspect("unit"), FIRST.voters()) == (["active"], [FIRST.name])


def test_a_node_reboots_once_and_rke2_comes_back():
    def boot_id():
        return AGENT.sh("cat /proc/sys/kernel/random/boot_id", check=False)

    before = boot_id()
    assert AGENT.attempt("reboot", "boot") == "waiting the machine to reboot"
    after = eventually(lambda: (now := boot_id()) != before and now)
    eventually(lambda: AGENT.sh("systemctl is-active rke2-agent", check=False) == "active")
    AGENT.perform("reboot", "boot")
    assert "boot" in AGENT.inspect("mark")
    assert boot_id() == after
    FIRST.perform("await-kubelet", AGENT.name, int(time.time()))
