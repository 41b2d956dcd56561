"""The command line."""

import os
import signal
import sys
import threading
import traceback

from . import agent, server
from .common import config
from .common.host import VERSION, FatalError, log
from .datastore import reset, snapshots
from .node import crictl, vip
from .security import rotations


def crash(failure: threading.ExceptHookArgs) -> None:
    """A dead thread must not leave a unit that looks healthy."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main(arguments: list[str]) -> None:
    threading.excepthook = crash
    match arguments:
        case ["--version" | "-v"]:
            print(f"rke2 version {VERSION} (stand-in)")
        case ["server", *flags]:
            settings = config.load("server", flags)
            (reset.run if settings.flag("cluster-reset") else server.run)(settings)
        case ["agent", *flags]:
            agent.run(config.load("agent", flags))
        case ["etcd-snapshot", "save" | "ls" | "delete" as operation, *words]:
            snapshots.command(operation, words)
        case ["certificate", "rotate"]:
            rotations.rotate_certificates()
        case ["secrets-encrypt", "rotate-keys"]:
            rotations.rotate_keys()
        case ["secrets-encrypt", "status"]:
            rotations.encryption_status()
        case ["standin-crictl", *words]:
            crictl.run(words)
        case ["standin-kube-vip", manifest, node_name]:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # to release the Lease
            vip.run(manifest, node_name)
        case [_, *_]:
            raise FatalError(f"rke2 {' '.join(arguments[:2])} is not in the stand-in")
        case _:
            raise FatalError("usage: rke2 COMMAND | --version")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (FatalError, OSError) as error:
        log("fatal", str(error))
        sys.exit(1)
