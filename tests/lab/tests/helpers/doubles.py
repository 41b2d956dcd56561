"""A cluster on a cloud's double, whose machines the bridge boots."""

import contextlib
import json
import os
import subprocess

from helpers.cluster import Cluster
from helpers.harness import BRIDGE, settle
from rke2w_lab.cloud import wait_for


@contextlib.contextmanager
def doubled(provider, folder):
    """The provider's example, not yet applied. Destroying it at the end must leave nothing."""
    login = BRIDGE / "login.json"
    login.unlink(missing_ok=True)
    server = [os.environ["RKE2W_LAB_DOUBLES"], "--ignored", "--nocapture", "--exact"]
    with subprocess.Popen(
        [*server, f"{provider}::serve_for_the_lab"],
        stdin=subprocess.PIPE,
        env=os.environ | {"RKE2W_DOUBLE_DIR": str(BRIDGE)},
    ) as double:
        wait_for("the double", login.exists)
        cluster = Cluster(folder, provider)
        cluster.environment |= json.loads(login.read_text())
        try:
            yield cluster
        finally:
            cluster.destroy()
    settle()
    assert double.returncode == 0, "the double objects, in the output above"
