"""A client that uses a cluster's API continuously, and records when it answered."""

import base64
import contextlib
import itertools
import threading
import time

import requests
import yaml

from rke2w_lab.cloud import wait_for

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
WRITE_SECONDS, PROBE_SECONDS, PATIENCE_SECONDS = 1, 0.5, 2


class Traffic:
    def __init__(self, kubeconfig, folder, acknowledged):
        """The number of each ConfigMap that the API has accepted is added to `acknowledged`."""
        self.kubeconfig, self.folder, self.acknowledged = kubeconfig, folder, acknowledged
        # Numbering starts at the time in milliseconds, so no number of an earlier run repeats.
        self.numbers = itertools.count(time.time_ns() // 1_000_000)
        self.answers = []

    @contextlib.contextmanager
    def flowing(self):
        stop = threading.Event()

        def repeat(step, pause):
            while not stop.wait(pause):
                with contextlib.suppress(OSError):  # also while there is no kubeconfig
                    step()

        steps = ((self.write, WRITE_SECONDS), (self.probe, PROBE_SECONDS))
        threads = [threading.Thread(target=repeat, args=step) for step in steps]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def write(self):
        number = next(self.numbers)
        self.call("POST", CONFIG_MAPS, {"metadata": {"name": f"write-{number}"}})
        self.acknowledged.append(number)

    def probe(self):
        """Makes a read that needs etcd's quorum."""
        self.call("GET", "/api/v1/namespaces/kube-system")
        self.answers.append(time.monotonic())

    def longest_gap(self, since):
        """The longest outage in seconds. First waits until a write and a probe succeed again."""
        writes, now = len(self.acknowledged), time.monotonic()
        wait_for("a write", lambda: len(self.acknowledged) > writes)
        wait_for("the probe", lambda: self.answers and self.answers[-1] > now)
        times = [since, *(answer for answer in self.answers if answer > since)]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    def call(self, method, path, body=None):
        """Calls the API on a new connection, with the kubeconfig's current contents."""
        config = yaml.load(self.kubeconfig.read_text(), yaml.CSafeLoader)
        fields = config["clusters"][0]["cluster"] | config["users"][0]["user"]

        def file(field):
            path = self.folder / f"{threading.get_ident()}-{field}"
            path.write_bytes(base64.b64decode(fields[f"{field}-data"]))
            return str(path)

        requests.request(
            method,
            fields["server"] + path,
            json=body,
            verify=file("certificate-authority"),
            cert=(file("client-certificate"), file("client-key")),
            timeout=PATIENCE_SECONDS,
        ).raise_for_status()
