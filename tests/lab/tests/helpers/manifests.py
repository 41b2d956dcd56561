"""A cluster's folder of manifests, and small objects to put into it."""

import base64
import gzip
import io
import json
import tarfile

import yaml

from helpers.workload import pod_spec

PASSWORD = 's3cr3t: #"x'
# A part of the password that no way of quoting it changes.
PASSWORD_PART = "s3cr3t"
GREETING_TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: { name: {{ .Release.Name }} }
data: { word: {{ required "a word is needed" .Values.word | quote }} }
"""


class Manifests:
    def __init__(self, cluster):
        """Lists the folder in the cluster's file. `${PASSWORD}` in it stands for a secret."""
        self.folder, self.password = cluster.folder / "manifests", cluster.folder / "password"
        self.folder.mkdir(exist_ok=True)
        self.password.write_text(PASSWORD)
        with cluster.edited() as spec:
            values = {"PASSWORD": {"file": self.password.name}}
            spec["manifests"] = [{"path": self.folder.name, "values": values}]

    def write(self, name, *objects):
        (self.folder / f"{name}.yaml").write_text(yaml.dump_all(objects, explicit_start=True))

    def rename(self, old, new):
        (self.folder / f"{old}.yaml").rename(self.folder / f"{new}.yaml")

    def remove(self, name):
        (self.folder / f"{name}.yaml").unlink()

    def clear(self):
        for path in self.folder.iterdir():
            path.unlink()


def thing(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name):
    return thing("v1", "Namespace", name)


def config_map(name, namespace="default", **data):
    return thing("v1", "ConfigMap", name, namespace, data=data)


def secret(name, namespace="default", **data):
    return thing("v1", "Secret", name, namespace, stringData=data)


def deployment(name, namespace="default", replicas=0, **variables):
    labels, pod = {"app": name}, pod_spec("trap exit TERM; sleep 86400 & wait")
    pod["containers"][0]["env"] = [{"name": key, "value": it} for key, it in variables.items()]
    template = {"metadata": {"labels": dict(labels)}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return thing("apps/v1", "Deployment", name, namespace, spec=spec)


def definition(kind):
    """The CRD of a kind that takes any field."""
    plural, anything = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object"} | anything}
    spec = {
        "group": "lab.test",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"{plural}.lab.test"
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def custom(kind, name, **spec):
    return thing("lab.test/v1", kind, name, "default", spec=spec)


def chart(name, values="word: hello", template=GREETING_TEMPLATE):
    """A HelmChart that holds its chart. By default it makes a ConfigMap with the value `word`."""
    about = json.dumps({"apiVersion": "v2", "name": name, "version": "1.0.0"})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, text in {"Chart.yaml": about, "templates/all.yaml": template}.items():
            entry = tarfile.TarInfo(f"{name}/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    content = base64.b64encode(gzip.compress(packed.getvalue(), mtime=0)).decode()
    spec = {"targetNamespace": "default", "chartContent": content, "valuesContent": values}
    return thing("helm.cattle.io/v1", "HelmChart", name, "kube-system", spec=spec)
