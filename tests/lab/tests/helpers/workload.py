"""A web application on the real tier: real pods that call each other through a Service."""

import json

from helpers.harness import on_node
from real.releases import TEST_IMAGE
from rke2w_lab.cloud import wait_for

PORT = 8080
SERVE = f"""hostname >/www/index.html
head -c 1000000 /dev/zero >/www/large
trap exit TERM; httpd -f -p {PORT} -h /www & wait"""


def pod_spec(script, volume=None):
    """A pod spec that the `restricted` security level admits. The volume is mounted at /www."""
    return {
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "fsGroup": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "name": "app",
                "image": TEST_IMAGE,
                "command": ["sh", "-c", script],
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [{"name": "www", "mountPath": "/www"}],
            }
        ],
        "volumes": [{"name": "www"} | (volume or {"emptyDir": {}})],
    }


def create(cluster, api_version, kind, name, spec):
    metadata = {"name": name, "labels": {"app": name}}
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    cluster.kubectl("apply", "-f", "-", input=json.dumps(manifest))


def deploy(cluster, name="web", replicas=2, script=SERVE, volume=None):
    """A Deployment whose pods prefer different nodes, and a Service of the same name."""
    labels = {"app": name}
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    spec = pod_spec(script, volume) | {"topologySpreadConstraints": [spread]}
    deployment = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }
    create(cluster, "apps/v1", "Deployment", name, deployment)
    expose(cluster, name, name)


def expose(cluster, name, app, service_type="ClusterIP"):
    ports = [{"port": 80, "targetPort": PORT}]
    create(
        cluster,
        "v1",
        "Service",
        name,
        {"type": service_type, "selector": {"app": app}, "ports": ports},
    )


def ready_pods(cluster, selector, namespace="default"):
    listed = cluster.kubectl("get", "pods", "-n", namespace, "-l", selector, "-o", "json")
    return [
        pod
        for pod in json.loads(listed.stdout)["items"]
        if "deletionTimestamp" not in pod["metadata"]
        for condition in pod["status"].get("conditions", [])
        if (condition["type"], condition["status"]) == ("Ready", "True")
    ]


def await_pods(cluster, app="web", count=2):
    def all_ready():
        pods = ready_pods(cluster, f"app={app}")
        return len(pods) == count and pods

    return wait_for(f"{count} pods of {app}", all_ready, 420)


def in_pod(cluster, pod, *command, check=True):
    return cluster.kubectl("exec", pod["metadata"]["name"], "--", *command, check=check)


def in_pod_network(pod, command, **options):
    """Runs one of the node's programs in a pod's network namespace."""
    search = f"""for name in $(ls /run/netns); do
      [[ -z $(ip -n "$name" address show to {pod["status"]["podIP"]}) ]] || echo "$name"
    done"""
    node = pod["spec"]["nodeName"]
    namespace = on_node(node, search).stdout.strip()
    return on_node(node, f"nsenter --net=/run/netns/{namespace} {command}", **options)


def await_service(cluster, service="web", app="web", count=2):
    """Waits until each of the application's pods gets a page from the Service's DNS name."""
    url = f"http://{service}.default.svc.cluster.local"

    def every_pod_is_served():
        pods = ready_pods(cluster, f"app={app}")
        pages = (in_pod(cluster, it, "timeout", 5, "wget", "-qO-", url, check=False) for it in pods)
        return len(pods) == count and all(page.stdout.startswith(f"{app}-") for page in pages)

    wait_for(f"the Service {service} to answer {count} pods", every_pod_is_served, 420)


def assert_pods_on_two_nodes_reach_each_other(cluster):
    deploy(cluster)
    first, second = await_pods(cluster)
    assert first["spec"]["nodeName"] != second["spec"]["nodeName"]
    for caller, callee in ((first, second), (second, first)):
        address = callee["status"]["podIP"]
        (link,) = json.loads(in_pod_network(caller, "ip -json link show eth0").stdout)
        node_mtu = on_node(caller["spec"]["nodeName"], "cat /sys/class/net/ens3/mtu").stdout
        (route,) = json.loads(in_pod_network(caller, "ip -json route show default").stdout)
        # Cilium sets the MTU on the route, and flannel sets it on the link.
        mtu = route.get("metrics", [link])[0]["mtu"]
        assert mtu == int(node_mtu) - 50, "VXLAN's headers take 50 bytes"
        in_pod_network(caller, f"ping -c 1 -w 30 -M do -s {mtu - 28} {address}")
        download = f"wget -qO- http://{address}:{PORT}/large | wc -c"
        assert in_pod(cluster, caller, "sh", "-c", download).stdout.strip() == "1000000"
    await_service(cluster)
