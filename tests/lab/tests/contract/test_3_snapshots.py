"""Snapshots on a server's disk and in the lab's Swift."""

import re

import pytest

from bridge.web import ADDRESS
from contract.layout import AGENT, FIRST, SECOND, SNAPSHOTS, record
from helpers.bare_nodes import TaskError, eventually, facts

pytestmark = [pytest.mark.soak, pytest.mark.real]


def on_disk(server, prefix):
    names = (fact.split()[2] for fact in facts(server.script("list-snapshots"), "snapshot"))
    return [name for name in names if name.startswith(prefix)]


@pytest.fixture
def use_key(bucket):
    """Changes the bucket's key. `rke2 etcd-snapshot` rereads the config, so nothing restarts."""
    yield lambda key: FIRST.configure("50-test", bucket.login(key))
    FIRST.configure("50-test", {})


def test_a_snapshot_is_saved_on_disk_and_in_the_bucket(bucket):
    """test_5_recovery.py restores this snapshot."""
    FIRST.kubectl("create secret generic kept --from-literal a=b")
    FIRST.perform("save-snapshot", "old", FIRST.name, "s3")
    FIRST.kubectl("create configmap later")
    (name,) = on_disk(FIRST, "old-")
    assert re.fullmatch(rf"old-{FIRST.name}-\d+\.zip", name)
    assert bucket.stored("saved") == [name]
    record("list-snapshots", FIRST.script("list-snapshots"))
    header, *listed = record("snapshot-ls", FIRST.sh("rke2 etcd-snapshot ls")).splitlines()
    assert header.split() == ["Name", "Location", "Size", "Created"]
    assert sorted(line.split()[:2] for line in listed) == [
        [name, f"file://{SNAPSHOTS}/{name}"],
        [name, f"s3://{bucket.name}/saved/{name}"],
    ]


def test_a_snapshot_is_deleted_from_both_and_a_missing_one_is_no_error(bucket):
    FIRST.perform("save-snapshot", "brief", FIRST.name, "s3")
    (name,) = on_disk(FIRST, "brief-")
    FIRST.perform("delete-snapshots", name, "never-saved")
    assert (on_disk(FIRST, "brief-"), name in bucket.stored("saved")) == ([], False)


def test_nothing_is_saved_listed_or_deleted_while_the_bucket_refuses_the_key(bucket, use_key):
    use_key(bucket.key | {"secret": "wrong"})
    before = on_disk(FIRST, "")
    for command in ("save", "ls", f"delete {before[0]}"):
        assert "failed to initialize S3 client" in FIRST.refusal(f"rke2 etcd-snapshot {command}")
    assert on_disk(FIRST, "") == before


def test_a_snapshot_on_disk_needs_no_bucket(bucket, use_key):
    use_key(bucket.key | {"secret": "wrong"})
    FIRST.perform("save-snapshot", "local", FIRST.name, "file")
    with pytest.raises(TaskError, match="saved on this server alone"):
        FIRST.perform("save-snapshot", "refused", FIRST.name, "s3")
    assert [len(on_disk(FIRST, prefix)) for prefix in ("local-", "refused-")] == [1, 1]
    record("snapshot-ls-local", FIRST.sh("rke2 etcd-snapshot ls --etcd-s3=false"))


def test_a_save_succeeds_without_its_upload_once_the_server_has_used_the_key(bucket, use_key):
    key = bucket.make_key()
    use_key(key)
    try:
        FIRST.sh("rke2 etcd-snapshot ls")
    finally:
        bucket.revoke(key)
    FIRST.sh("rke2 etcd-snapshot save --name stranded")
    (name,) = on_disk(FIRST, "stranded-")
    assert name not in bucket.stored("saved")
    with pytest.raises(TaskError, match="not in the bucket"):
        FIRST.perform("save-snapshot", "revoked", FIRST.name, "s3")


def test_the_buckets_retention_counts_every_nodes_scheduled_snapshots(bucket):
    def has_two_of_seconds_only():
        return [SECOND.name in name for name in bucket.stored("timed")] == [True, True]

    eventually(has_two_of_seconds_only, 240)
    eventually(lambda: len(on_disk(SECOND, "etcd-snapshot-")) == 1, 30)


def test_the_upload_takes_the_units_proxy_and_calls_within_no_proxy_do_not():
    log = AGENT.sh("cat /var/log/tinyproxy.log")
    assert set(re.findall(r'Established connection to host "([^"]+)"', log)) == {ADDRESS}
