"""`rke2 server --cluster-reset`: makes this server etcd's only member, from a snapshot or not."""

import shutil
import socket
import subprocess
import time
import zipfile
from pathlib import Path

from ..common import host
from ..common.config import Config
from ..common.host import TOOLS, FatalError, Json, log, write
from ..node import pods
from ..security import pki, tokens
from ..security.tokens import Token
from . import bootstrap, etcd, snapshots
from .etcd import DIRECTORY, INITIAL_CLUSTER, NAME, RESET_FLAG
from .s3 import Bucket

# This etcd has no TLS, as a new host's authorities have yet to be read from the snapshot.
PRIVATE_URL = "http://127.0.0.1:2399"


def run(config: Config) -> None:
    check(config)
    token = tokens.of_server(config)
    host.link_programs()
    pods.withdraw(*pods.OWN)
    pods.sync(config.node_name)

    name, peer_url = etcd.new_name(config), etcd.peer_url(config)
    member = (
        f"--name={name}",
        f"--data-dir={DIRECTORY}",
        f"--initial-cluster={name}={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
    )
    if config.text("cluster-reset-restore-path"):
        snapshot = fetch(config)
        if DIRECTORY.exists():
            old = DIRECTORY.rename(f"{DIRECTORY}-old-{int(time.time())}")
            log("info", f"Pre-restore etcd database moved to {old}")
        host.run(TOOLS / "etcdctl", "snapshot", "restore", snapshot, *member)
    elif etcd.has_database():
        # The lab's etcd may keep writes that a forced start cuts from its log. A member that
        # replayed that log would then hold other data, so the log starts afresh.
        run_alone(member, token)
        forced = DIRECTORY.rename(f"{DIRECTORY}-forced")
        database = forced / "member/snap/db"
        host.run(TOOLS / "etcdctl", "snapshot", "restore", "--skip-hash-check", database, *member)
        shutil.rmtree(forced)
    write(NAME, name)
    write(INITIAL_CLUSTER, f"{name}={peer_url}")
    write(RESET_FLAG, "")

    # As in RKE2, a wrong token shows only now that the data has been replaced.
    if files := run_alone(member, token):
        bootstrap.to_disk(files, overwrite_newer=True)
        write(tokens.SERVER, token.secure(pki.SERVER_CA.read_text()) + "\n")
    log(
        "info",
        "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. "
        "Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes",
    )


def check(config: Config) -> None:
    if config.text("server"):
        raise FatalError(
            "cannot perform cluster-reset while server URL is set - "
            "remove server from configuration before resetting"
        )
    is_restore = bool(config.text("cluster-reset-restore-path"))
    if is_restore and not (config.text("token") or tokens.SERVER.exists()):
        raise FatalError(
            f"{tokens.SERVER} does not exist, please pass --token to complete the restoration"
        )
    if RESET_FLAG.exists() and not is_restore:
        raise FatalError(
            "Managed etcd cluster membership was previously reset, please remove the cluster-reset "
            "flag and start rke2 normally. If you need to perform another cluster reset, you must "
            f"first manually delete the file at {RESET_FLAG}"
        )
    socket.create_server(("", 9345)).close()  # fails beside a running server


def fetch(config: Config) -> Path:
    file = Path(config.text("cluster-reset-restore-path"))
    if config.flag("etcd-s3"):
        log("info", f"Retrieving etcd snapshot {file} from S3")
        name, file = str(file), snapshots.folder(config) / file.name
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            Bucket.open(config).download(name, file)
        except OSError as error:
            raise FatalError(f"failed to download snapshot from S3: {error}") from error
    if not file.is_file():
        raise FatalError(f"etcd: snapshot path does not exist: {file}")
    if file.suffix != ".zip":
        return file
    # As some releases do, this joins the folder with a path that is already absolute.
    file = Path(f"{snapshots.folder(config)}/{file}")
    if not file.is_file():
        raise FatalError(f"open {file}: no such file or directory")
    with zipfile.ZipFile(file) as archive:
        return Path(archive.extract(file.stem, file.parent))


def run_alone(member: tuple[str, ...], token: Token) -> Json | None:
    """Has etcd drop its other members, and returns the bootstrap data."""
    flags = (
        "--force-new-cluster",
        "--listen-peer-urls=http://127.0.0.1:2400",
        f"--listen-client-urls={PRIVATE_URL}",
        f"--advertise-client-urls={PRIVATE_URL}",
        "--logger=zap",
        "--log-level=error",
    )
    with subprocess.Popen([TOOLS / "etcd", *member, *flags]) as process:

        def load() -> Json | None:
            if process.poll() is not None:
                raise FatalError("etcd stopped")
            return bootstrap.load(token, PRIVATE_URL)

        try:
            return host.until_done("Waiting for etcd", load)
        finally:
            process.terminate()
