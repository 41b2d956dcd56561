"""Rotations of the encryption key and the token. They share one slow restart of SECOND."""

import pytest

from contract.layout import (
    FIRST,
    ROTATED_TOKEN,
    SECOND,
    equip,
    point_at_cluster,
    record,
    record_journal,
    token_hash,
)
from helpers.bare_nodes import CONFIG, DATA, eventually, facts

pytestmark = [pytest.mark.soak, pytest.mark.real]


def test_a_new_encryption_key_shuts_other_servers_out_until_they_restart():
    def key_in_use():
        stored = FIRST.etcdctl("get /registry/secrets/kube-system/kept --print-value-only")
        return stored.split(":")[4]

    record("encryption-status-start", FIRST.sh("rke2 secrets-encrypt status"))
    assert key_in_use() == "aescbckey"
    FIRST.perform("rotate-encryption-key", "key")
    assert key_in_use().startswith("aescbckey-")
    status = record("encryption-status-finished", FIRST.sh("rke2 secrets-encrypt status"))
    assert "hash does not match" in status
    assert not SECOND.kubectl("get secret kept", check=False)
    FIRST.refusal("rke2 secrets-encrypt rotate-keys")


def test_the_token_is_rotated_and_a_running_server_still_admits_only_the_old_one():
    FIRST.perform("rotate-token", stdin=f"{ROTATED_TOKEN}\n")
    assert ROTATED_TOKEN not in FIRST.sh("journalctl --output cat")
    assert FIRST.sh(f"cat {DATA}/server/token").endswith(f"::server:{ROTATED_TOKEN}")
    assert token_hash(ROTATED_TOKEN) in facts(FIRST.script("inspect-etcd-data"), "token")
    assert "not authorized" in FIRST.refusal("rke2 etcd-snapshot ls")
    equip(FIRST, ROTATED_TOKEN)
    point_at_cluster(FIRST, ROTATED_TOKEN)


def test_a_server_does_not_start_with_the_old_token():
    SECOND.sh(f"rm -f {CONFIG}/40-snapshots.yaml /etc/default/rke2-server")
    SECOND.begin_start()
    try:
        SECOND.await_rejection("different token")
    finally:
        record_journal("server-old-token", SECOND)


def test_a_restart_brings_the_new_token_and_key():
    equip(SECOND, ROTATED_TOKEN)
    point_at_cluster(SECOND, ROTATED_TOKEN)
    SECOND.start()
    assert SECOND.get("secret kept")["data"] == {"a": "Yg=="}
    eventually(lambda: "All hashes match" in SECOND.sh("rke2 secrets-encrypt status", check=False))
