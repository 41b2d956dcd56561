"""etcd snapshots: on a schedule, and for `rke2 etcd-snapshot` through the supervisor."""

import re
import threading
import time
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ..common import config as configuration
from ..common.config import Config
from ..common.cron import Schedule
from ..common.host import DATA, FatalError, Json, every, log
from ..security import tokens
from . import etcd
from .s3 import Bucket

PATH = "/db/snapshot"
SHORT_FLAG = re.compile(r"^--(?:(name|dir)|(snapshot-[a-z]+|s3[a-z0-9-]*))(?==|$)")


@dataclass
class Snapshots:
    node: str
    saving: threading.Lock = field(default_factory=threading.Lock)

    def schedule(self, config: Config) -> None:
        if config.flag("etcd-disable-snapshots"):
            return
        schedule = Schedule(config.text("etcd-snapshot-schedule-cron"))

        def step() -> None:
            schedule.wait()
            file = self.take(config)
            prune_folder(config)
            if config.flag("etcd-s3"):
                upload(config, Bucket.open(config), file)

        every(0, "Failed to take scheduled snapshot", step)

    def answer(self, request: Json) -> Json:
        """Nothing is done, not even on the disk, if the bucket cannot be opened."""
        config = Config(request["options"])
        bucket = Bucket.open(config) if config.flag("etcd-s3") else None
        if request["operation"] == "save":
            file = self.take(config)
            if bucket:
                upload(config, bucket, file)
            return {"names": [file.name]}
        if request["operation"] == "delete":
            return {"names": [name for name in request["names"] if delete(config, bucket, name)]}
        return {"rows": listing(config, bucket)}

    def take(self, config: Config) -> Path:
        if not self.saving.acquire(blocking=False):
            raise OSError("another snapshot is being saved")
        try:
            name = f"{config.text('etcd-snapshot-name')}-{self.node}-{round(time.time())}"
            file = folder(config) / name
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            etcd.control("snapshot", "save", file)
            return compress(file) if config.flag("etcd-snapshot-compress") else file
        finally:
            self.saving.release()


def compress(file: Path) -> Path:
    with zipfile.ZipFile(f"{file}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(file, file.name)
    file.unlink()
    return Path(f"{file}.zip")


def upload(config: Config, bucket: Bucket, file: Path) -> None:
    """Uploads a snapshot, and only logs a failure. Retention counts all nodes' snapshots.

    Only snapshots with the same prefix count.
    """
    try:
        bucket.upload(file)
        stored = [each.name for each in bucket.listing(config.text("etcd-snapshot-name"))]
        for name in surplus(stored, bucket.option("retention")):
            bucket.delete(name)
    except OSError as error:
        log("error", f"Snapshot {file.name} may not be in S3: {error}")


def prune_folder(config: Config) -> None:
    files = folder(config).glob(f"{config.text('etcd-snapshot-name')}*")
    names = sorted((file.name for file in files), key=taken_at)
    for name in surplus(names, config.text("etcd-snapshot-retention")):
        (folder(config) / name).unlink()


def delete(config: Config, bucket: Bucket | None, name: str) -> bool:
    """Returns whether any copy was deleted. A failure in the bucket is only logged."""
    file = folder(config) / name
    is_deleted = file.is_file()
    file.unlink(missing_ok=True)
    try:
        if bucket and name in (stored.name for stored in bucket.listing(name)):
            bucket.delete(name)
            is_deleted = True
    except OSError as error:
        log("error", f"Snapshot {name} stays in S3: {error}")
    return is_deleted


def listing(config: Config, bucket: Bucket | None) -> list[list[str]]:
    """The name, location, size and time of each snapshot, oldest first."""
    found = [(it.name, f"file://{it}", it.stat().st_size) for it in folder(config).glob("*")]
    if bucket:
        found += [(it.name, bucket.location(it.name), it.size) for it in bucket.listing()]
    return [
        [name, location, str(size), f"{datetime.fromtimestamp(taken_at(name), UTC):%FT%TZ}"]
        for name, location, size in sorted(found, key=lambda row: taken_at(row[0]))
    ]


def folder(config: Config) -> Path:
    return Path(config.text("etcd-snapshot-dir") or DATA / "server/db/snapshots")


def taken_at(name: str) -> int:
    stamp = name.removesuffix(".zip").rpartition("-")[2]
    return int(stamp) if stamp.isdigit() else 0


def surplus(oldest_first: list[str], retention: str) -> list[str]:
    return oldest_first[: -int(retention)] if retention.isdigit() else []


def command(operation: str, words: list[str]) -> None:
    """`rke2 etcd-snapshot`. It reads the config files anew; the running server does the work."""
    flags, names = configuration.parse_flags([SHORT_FLAG.sub(long_flag, word) for word in words])
    given = configuration.read("server", flags).values
    options = {"etcd-snapshot-name": ["on-demand"]} | {
        key: value for key, value in given.items() if key.startswith(("etcd-s3", "etcd-snapshot"))
    }
    if bool(names) != (operation == "delete"):
        raise FatalError("delete needs the names of snapshots, and no other command takes any")
    request = {"operation": operation, "options": options, "names": names}
    reply = tokens.local_supervisor(timeout=600).call("POST", PATH, request)
    if operation == "ls":
        print_table([["Name", "Location", "Size", "Created"], *reply["rows"]])
        return
    for name in reply["names"]:
        log("info", f"Snapshot {name} {'saved' if operation == 'save' else 'deleted'}.")
    for name in set(names) - set(reply["names"]):
        log("warning", f"Snapshot {name} not found.")


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(" ".join(map(str.ljust, row, widths)).rstrip())


def long_flag(short: re.Match[str]) -> str:
    return f"--etcd-snapshot-{short[1]}" if short[1] else f"--etcd-{short[2]}"
