"""The stand-in's snapshots, on one server and the real Swift. The tests run in order."""

import json
import re
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from bridge.web import ADDRESS, MIRROR_HOST
from cluster import DATA
from harness import on_node
from rke2w_lab.cloud import wait_for
from site_builder import Proxy, Site

pytestmark = pytest.mark.soak

NODE, BUCKET = "keeper", "kept"
KUBECTL = f"{DATA}/bin/kubectl --kubeconfig /etc/rancher/rke2/rke2.yaml -n kube-system"
FOLDER = f"{DATA}/server/db/snapshots"


def restart(**changes):
    config = {"etcd-s3": True, "etcd-s3-config-secret": "s3", "etcd-snapshot-retention": 1}
    config |= {key.replace("_", "-"): value for key, value in changes.items()}
    script = "mkdir -p /etc/rancher/rke2; cat >/etc/rancher/rke2/config.yaml"
    on_node(NODE, f"{script}; systemctl restart rke2-server", input=yaml.safe_dump(config))


def snapshot(arguments):
    done = on_node(NODE, f"rke2 etcd-snapshot {arguments}")
    return done.stdout + done.stderr


def save(arguments=""):
    (name,) = re.findall(r"Snapshot (\S+) saved", snapshot(f"save {arguments}"))
    return name


def records(name):
    """Whether each ETCDSnapshotFile of that name is ready, by its node."""
    items = json.loads(on_node(NODE, f"{KUBECTL} get etcdsnapshotfile -o json").stdout)["items"]
    named = (item for item in items if item["spec"]["snapshotName"] == name)
    return {item["spec"]["nodeName"]: item["status"]["readyToUse"] for item in named}


@pytest.fixture(scope="module")
def lab(demo, key):
    with Site(demo, key) as site:
        site.lay_out()
        server = site.server(NODE)
        access, secret = site.bucket(BUCKET)
        site.await_boot(server)
        archive = f"https://{MIRROR_HOST}/rke2/v1.36.3%2Brke2r1/rke2.linux-amd64.tar.gz"
        on_node(NODE, f"curl -fsS {archive} | tar -xz -C /usr/local; systemctl daemon-reload")
        restart()
        origin = urlsplit(demo.swift.url)

        def set_secret(**changes):
            options = {"endpoint": origin.netloc, "insecure": "true", "bucket": BUCKET}
            options |= {"folder": "f", "access-key": access, "secret-key": secret} | changes
            data = {f"etcd-s3-{name}": value for name, value in options.items()}
            manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}}
            text = json.dumps(manifest | {"stringData": data})
            on_node(NODE, f"{KUBECTL} replace --force -f -", input=text)

        yield SimpleNamespace(
            server=server,
            swift_port=origin.port,
            set_secret=set_secret,
            stored=lambda: [name.removeprefix("f/") for name in demo.stored(BUCKET)],
        )


def test_a_failed_upload_does_not_fail_the_save(lab):
    assert records(save("--name no-secret")) == {NODE: True}
    lab.set_secret(**{"secret-key": "wrong"})
    assert records(save("--name wrong-key")) == {NODE: True, "s3": False}
    assert lab.stored() == []


def test_a_real_snapshot_arrives_is_listed_and_is_deleted(lab, demo):
    lab.set_secret()
    name = save()
    assert re.fullmatch(rf"on-demand-{NODE}-\d+", name)
    assert records(name) == {NODE: True, "s3": True}
    status = f"/opt/rke2-standin/bin/etcdctl snapshot status -w json {FOLDER}/{name}"
    assert json.loads(on_node(NODE, status).stdout)["totalKey"] > 100
    size = len(demo.swift.request("GET", f"/{BUCKET}/f/{name}").content)
    for location in (f"file://{FOLDER}/{name}", f"s3://{BUCKET}/f/{name}"):
        assert f"{name} {location} {size} " in snapshot("ls")

    snapshot(f"delete {name}")
    assert name not in snapshot("ls --output json")
    assert (records(name), lab.stored()) == ({}, [])


def test_another_s3_option_hides_the_secret(lab):
    assert records(save("--name hidden --s3-folder other")) == {NODE: True, "s3": False}


def test_only_prune_removes_what_was_saved_on_demand(lab):
    lab.set_secret(retention="1")
    names = [save("--name first"), save("--name first-again")]
    assert sorted(lab.stored()) == sorted(names)
    snapshot("prune --name first --snapshot-retention 1")
    assert lab.stored() == names[1:]
    assert on_node(NODE, f"cd {FOLDER}; ls first*").stdout.split() == names[1:]


def test_the_buckets_retention_counts_every_nodes_scheduled_snapshots(lab, demo):
    def scheduled():
        return [name for name in lab.stored() if name.startswith("etcd-snapshot-")]

    other = "etcd-snapshot-other-1"
    demo.swift.request("PUT", f"/{BUCKET}/f/{other}", data=b"old")
    lab.set_secret(retention="2")
    restart(etcd_snapshot_schedule_cron="@every 5s")
    wait_for("the other node's snapshot to be pruned", lambda: other not in scheduled())
    local = f"ls {FOLDER}/etcd-snapshot-* | wc -l"
    wait_for(
        "both retentions", lambda: (len(scheduled()), on_node(NODE, local).stdout) == (2, "1\n")
    )


def test_the_upload_takes_the_proxy_unless_no_proxy_covers_the_endpoint(lab):
    proxy = Proxy(lab.server)
    lab.set_secret(endpoint=f"{ADDRESS}:{lab.swift_port}")
    for exempt, hosts in (("198.51.100.0/24", set()), ("example.org", {ADDRESS})):
        variables = f"HTTP_PROXY={proxy.url}\nNO_PROXY={exempt}\n"
        on_node(NODE, "cat >/etc/default/rke2-server", input=variables)
        restart()
        assert save() in lab.stored()
        assert set(proxy.hosts()) == hosts


def test_a_schedule_of_five_fields_fires_on_its_minute(lab):
    due = time.gmtime(time.time() + 120)
    lab.set_secret()
    restart(etcd_snapshot_schedule_cron=f"{due.tm_min} 0-23/1 * * *", etcd_snapshot_name="timed")
    (name,) = wait_for("the minute", lambda: [n for n in lab.stored() if n.startswith("timed")])
    assert time.gmtime(int(name.rpartition("-")[2])).tm_min == due.tm_min
