"""Checks what `rke2w render` writes for each example with third-party validators."""

import base64
import gzip
import os
import shlex
import sys
from pathlib import PurePosixPath

import pytest
import yaml

from helpers.cluster import DATA, Cluster
from helpers.harness import CHECKOUT, LAB, STATE, on_node, run

KUBECTL = f"{DATA}/bin/kubectl --kubeconfig /etc/rancher/rke2/rke2.yaml"
USERS_OBJECTS = "/manifests.yaml"


class Judge:
    """A node that runs the validators: cloud-init, systemd and a stand-in server's API."""

    def __init__(self):
        self.environment = os.environ | {"RKE2W_LAB_NODE_DIR": str(STATE / "judge")}

    def node(self, *arguments):
        run(LAB / "node", *arguments, env=self.environment)

    def shell(self, script, **options):
        return on_node("judge", script, env=self.environment, **options)

    def objections(self, script, text=""):
        """Returns the script's errors and warnings about its input, if it has any."""
        result = self.shell(script, input=text, check=False)
        if result.returncode:
            return f"status {result.returncode}: {result.stdout}{result.stderr}"
        return result.stderr

    def on_user_data(self, text):
        return self.objections("cat >/tmp/user-data; cloud-init schema -c /tmp/user-data", text)

    def on_manifest(self, text):
        return self.objections(f"{KUBECTL} apply --dry-run=server --validate=strict -f -", text)

    def on_units(self, files):
        """Validates units and drop-ins at their real paths, beside the scripts that they call."""
        units = {path: unit_of(path) for path in files if unit_of(path)}
        placed = [*units, *(path for path, text in files.items() if text.startswith("#!"))]
        try:
            for path in placed:
                mode = 644 if path in units else 755
                self.shell(f"install -D -m {mode} <(cat) {shlex.quote(path)}", input=files[path])
            names = shlex.join(sorted(set(units.values())))
            return self.objections(f"systemd-analyze verify --man=no --recursive-errors=no {names}")
        finally:
            self.shell(f"rm -f {shlex.join(placed)}")


def unit_of(path):
    """The unit that a file defines or amends, if any."""
    path = PurePosixPath(path)
    if path.parent.match("systemd/system"):
        return path.name
    return path.parent.stem if path.parent.match("systemd/system/*.d") else None


def shellcheck_objections(script):
    result = run("shellcheck", "-", input=script, check=False)
    return result.stdout + result.stderr


def written_files(user_data):
    files = {}
    for entry in yaml.safe_load(user_data)["write_files"]:
        content, encoding = entry["content"].encode(), entry.get("encoding", "")
        if "64" in encoding:
            content = base64.b64decode(content)
        files[entry["path"]] = (gzip.decompress(content) if "gz" in encoding else content).decode()
    return files


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("judge"), os.environ["RKE2W_LAB_KUBE_TOOLS"]
    release = ("--version", "v1.37.1+rke2r1", "--tools", tools, "--out", folder)
    run(sys.executable, LAB / "standin/release.py", *release)
    (folder / "user-data").write_text("#cloud-config\n{}\n")
    judge = Judge()
    try:
        judge.node(
            *("boot", "judge", "--user-data", folder / "user-data", "--ip", "192.168.42.10"),
            *("--bind", f"{tools}/bin:/opt/rke2-standin/bin", "--bind", f"{folder}:/opt/release"),
        )
        judge.node("wait", "judge")
        judge.shell(
            f"""tar -xf /opt/release/rke2.linux-amd64.tar.gz -C /usr/local
            systemctl daemon-reload
            systemctl start rke2-server
            {KUBECTL} wait --timeout=120s --for=create crd/helmchartconfigs.helm.cattle.io
            {KUBECTL} wait --timeout=120s --for=create -n kube-system serviceaccount/default"""
        )
        yield judge
    finally:
        judge.node("down")


@pytest.fixture(
    scope="module",
    params=sorted(file.parent.name for file in CHECKOUT.glob("examples/*/cluster.yaml")),
)
def rendered(request, tmp_path_factory):
    """For each node, its user-data and its files by path, from the first boot and from SSH."""
    folder = tmp_path_factory.mktemp(request.param)
    Cluster(folder, request.param).rke2w("render", "--out", folder / "out")
    nodes = {}
    for path in sorted(folder.glob("out/*/user-data.yaml")):
        user_data, root = path.read_text(), path.with_name("files")
        pushed = {f"/{p.relative_to(root)}": p.read_text() for p in root.rglob("*") if p.is_file()}
        # rke2w applies the user's objects itself, and the same checks hold for them.
        for objects in folder.glob("out/manifests.yaml"):
            pushed[USERS_OBJECTS] = objects.read_text()
        nodes[path.parent.name] = (user_data, written_files(user_data) | pushed)
    assert len(nodes) >= 2
    return nodes


def distinct_files(rendered, wanted):
    """Maps each distinct content among the wanted files to a path that has it."""
    files = (item for _, files in rendered.values() for item in files.items())
    return {text: path for path, text in files if wanted(path, text)}


def test_cloud_init_accepts_the_user_data(judge, rendered):
    for node, (user_data, _) in rendered.items():
        assert judge.on_user_data(user_data) == "", node


def test_shellcheck_accepts_the_scripts(rendered):
    scripts = distinct_files(rendered, lambda _, text: text.startswith("#!"))
    assert scripts
    for script, path in scripts.items():
        assert shellcheck_objections(script) == "", path


def test_systemd_accepts_the_units(judge, rendered):
    for node, (_, files) in rendered.items():
        assert any(map(unit_of, files)), node
        assert judge.on_units(files) == "", node


def test_the_api_server_accepts_the_manifests_and_static_pods(judge, rendered, request):
    folders = (f"{DATA}/server/manifests/", f"{DATA}/agent/pod-manifests/", USERS_OBJECTS)
    manifests = distinct_files(rendered, lambda path, _: path.startswith(folders))
    assert any("kind: HelmChart" in text for text in manifests)
    has_vip = request.node.callspec.params["rendered"] != "load-balancers"
    assert any("kube-vip" in text for text in manifests) == has_vip
    for text, path in manifests.items():
        # That kind comes with one of RKE2's charts, and the stand-in installs none.
        if [it["kind"] for it in yaml.safe_load_all(text) if it] != ["VolumeSnapshotClass"]:
            assert judge.on_manifest(text) == "", path


def test_each_validator_rejects_bad_input_and_accepts_good_input(judge):
    drop_in = "/etc/systemd/system/rke2-server.service.d/test.conf"
    chart = """{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: a},
      spec: {chart: a}}"""
    cases = [
        (judge.on_user_data, "#cloud-config\nruncmd: [ls]\n", "runcmd"),
        (shellcheck_objections, '#!/bin/sh\nname=a\necho "$name"\n', "$name"),
        (lambda text: judge.on_units({drop_in: text}), "[Service]\nRestart=no\n", "Restart"),
        (judge.on_manifest, f"---\n{chart}", "chart"),
    ]
    for objections, good, word in cases:
        assert objections(good) == ""
        assert objections(good.replace(word, f"{word}x"))
