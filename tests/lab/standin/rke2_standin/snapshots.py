"""etcd snapshots: on a schedule, and for `rke2 etcd-snapshot` through the supervisor."""

import json
import re
import threading
import time
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from . import config as configuration
from . import etcd, tokens
from .config import Config
from .cron import Schedule
from .host import DATA, FatalError, Json, every, log
from .s3 import Bucket, NoSecretError
from .tokens import Token
from .web import Client

PATH = "/db/snapshot"
FILES = "/apis/k3s.cattle.io/v1/etcdsnapshotfiles"
TOKEN_HASH = "etcd.rke2.cattle.io/snapshot-token-hash"
SHORT_FLAG = re.compile(r"^--(?:(name|dir)|(snapshot-[a-z]+|s3[a-z0-9-]*))(?==|$)")


@dataclass
class Snapshots:
    node: str
    api: Client
    token: Token
    saving: threading.Lock = field(default_factory=threading.Lock)

    def schedule(self, config: Config) -> None:
        if config.flag("etcd-disable-snapshots"):
            return
        schedule = Schedule(config.text("etcd-snapshot-schedule-cron"))

        def step() -> None:
            schedule.wait()
            self.save(config)
            self.prune(config)

        every(0, "Failed to take scheduled snapshot", step)

    def answer(self, request: Json) -> Json:
        config = Config(request["options"])
        match request["operation"]:
            case "save":
                return {"names": [self.save(config)]}
            case "prune":
                return {"names": self.prune(config)}
            case "delete":
                return {"names": self.delete(config, request["names"])}
        return {"apiVersion": "v1", "kind": "List", "items": self.listing(config)}

    def save(self, config: Config) -> str:
        """Succeeds even if the upload fails."""
        if not self.saving.acquire(blocking=False):
            raise OSError("snapshot save already in progress")
        try:
            file = self.take(config)
            size = file.stat().st_size
            self.record(described(file.name, self.node, f"file://{file}", size))
            if config.flag("etcd-s3"):
                self.upload(config, file)
            return file.name
        finally:
            self.saving.release()

    def take(self, config: Config) -> Path:
        name = f"{config.text('etcd-snapshot-name')}-{self.node}-{round(time.time())}"
        file = folder(config) / name
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        etcd.control("snapshot", "save", file)
        if not config.flag("etcd-snapshot-compress"):
            return file
        with zipfile.ZipFile(f"{file}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(file, name)
        file.unlink()
        return Path(f"{file}.zip")

    def upload(self, config: Config, file: Path) -> None:
        try:
            bucket = Bucket.open(config, self.api)
            bucket.upload(file, {"rke2-node-name": self.node, "rke2-token-hash": self.token.digest})
        except OSError as error:
            log("warning", f"Unable to upload snapshot {file.name} to S3: {error}")
            if not isinstance(error, NoSecretError):
                failed = described(file.name, "s3", "", 0)
                failed["status"] |= {"readyToUse": False, "error": {"message": str(error)}}
                self.record(failed)
        else:
            size = file.stat().st_size
            self.record(described(file.name, "s3", bucket.location(file.name), size))

    def prune(self, config: Config) -> list[str]:
        """By the start of the name, so in the bucket the snapshots of all nodes count together."""
        prefix = config.text("etcd-snapshot-name")
        local = sorted((file.name for file in folder(config).glob(f"{prefix}*")), key=taken_at)
        deleted = self.delete_files(config, surplus(local, config.text("etcd-snapshot-retention")))
        try:
            if bucket := self.bucket(config):
                stored = [each.name for each in bucket.listing(prefix)]
                deleted += self.delete_objects(bucket, surplus(stored, bucket.option("retention")))
        except OSError as error:
            log("warning", f"Failed to apply s3 snapshot retention policy: {error}")
        return deleted

    def delete(self, config: Config, names: list[str]) -> list[str]:
        bucket = self.bucket(config)
        deleted = self.delete_files(config, [n for n in names if (folder(config) / n).is_file()])
        if bucket:
            deleted += self.delete_objects(
                bucket, [s.name for s in bucket.listing() if s.name in names]
            )
        return deleted

    def delete_files(self, config: Config, names: list[str]) -> list[str]:
        for name in names:
            (folder(config) / name).unlink()
            self.forget(object_name(name, self.node))
        return names

    def delete_objects(self, bucket: Bucket, names: list[str]) -> list[str]:
        for name in names:
            bucket.delete(name)
            self.forget(object_name(name, "s3"))
        return names

    def listing(self, config: Config) -> list[Json]:
        found = [
            described(file.name, self.node, f"file://{file}", file.stat().st_size)
            for file in sorted(folder(config).glob("*"))
        ]
        if bucket := self.bucket(config):
            found += [
                described(s.name, "s3", bucket.location(s.name), s.size) for s in bucket.listing()
            ]
        return found

    def bucket(self, config: Config) -> Bucket | None:
        try:
            return Bucket.open(config, self.api) if config.flag("etcd-s3") else None
        except NoSecretError:
            return None

    def record(self, file: Json) -> None:
        file["metadata"]["annotations"] = {TOKEN_HASH: self.token.digest}
        self.forget(file["metadata"]["name"])
        self.api.call("POST", FILES, file)

    def forget(self, name: str) -> None:
        if self.api.find(f"{FILES}/{name}"):
            self.api.call("DELETE", f"{FILES}/{name}")


def folder(config: Config) -> Path:
    return Path(config.text("etcd-snapshot-dir") or DATA / "server/db/snapshots")


def taken_at(name: str) -> int:
    stamp = name.removesuffix(".zip").rpartition("-")[2]
    return int(stamp) if stamp.isdigit() else 0


def surplus(oldest_first: list[str], retention: str) -> list[str]:
    return oldest_first[: -int(retention)] if retention.isdigit() else []


def object_name(name: str, node: str) -> str:
    digest = sha256(f"{node}/{name}".encode()).hexdigest()[:6]
    readable = re.sub(r"[^a-z0-9-]", "-", name.lower())
    return f"{'s3' if node == 's3' else 'local'}-{readable}-{digest}"


def described(name: str, node: str, location: str, size: int) -> Json:
    created = datetime.fromtimestamp(taken_at(name), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "k3s.cattle.io/v1",
        "kind": "ETCDSnapshotFile",
        "metadata": {"name": object_name(name, node)},
        "spec": {"snapshotName": name, "nodeName": node, "location": location},
        "status": {"readyToUse": True, "size": str(size), "creationTime": created},
    }


def command(operation: str, words: list[str]) -> None:
    """`rke2 etcd-snapshot`. It reads the config files anew; the running server does the work."""
    flags, names = configuration.parse_flags([SHORT_FLAG.sub(long_flag, word) for word in words])
    output = flags.pop("output", flags.pop("o", [""]))[-1]
    given = configuration.read("server", flags).values
    options = {"etcd-snapshot-name": ["on-demand"]} | {
        key: value for key, value in given.items() if key.startswith(("etcd-s3", "etcd-snapshot"))
    }
    if operation == "delete" and not names:
        raise FatalError("no snapshots given for removal")
    if operation != "delete" and names:
        raise FatalError("this command does not take any arguments")
    token = Token.parse(tokens.SERVER.read_text().strip(), "server")
    supervisor, _ = token.connect("https://127.0.0.1:9345")
    supervisor.timeout = 600
    reply = supervisor.call(
        "POST", PATH, {"operation": operation, "options": options, "names": names}
    )
    if "names" in reply:
        for name in reply["names"]:
            log("info", f"Snapshot {name} {'saved' if operation == 'save' else 'deleted'}.")
        for name in set(names) - set(reply["names"]):
            log("warning", f"Snapshot {name} not found.")
    elif output == "json":
        print(json.dumps(reply))
    else:
        print("Name Location Size Created")
        for file in reply["items"]:
            spec, status = file["spec"], file["status"]
            print(spec["snapshotName"], spec["location"], status["size"], status["creationTime"])


def long_flag(short: re.Match[str]) -> str:
    return f"--etcd-snapshot-{short[1]}" if short[1] else f"--etcd-{short[2]}"
