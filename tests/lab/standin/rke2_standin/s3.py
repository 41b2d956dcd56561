"""The snapshots' bucket. curl signs and sends the requests."""

import json
import tempfile
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from . import cron, proxy
from .config import DEFAULTS, TRUE, Config
from .host import log, run
from .web import Client

PREFIX = "etcd-s3-"


class NoSecretError(OSError):
    """Leaves no record of a failed upload, as the Secret may be yet to come."""


@dataclass(frozen=True)
class Stored:
    name: str
    size: int
    modified: str


@dataclass(frozen=True)
class Bucket:
    # The `etcd-s3-*` options, without that prefix.
    options: dict[str, str] = field(repr=False)

    @classmethod
    def open(cls, config: Config, api: Client | None) -> "Bucket":
        """A restore has no API."""
        keys = [key for key in config.values if key.startswith(PREFIX)]
        options = {key.removeprefix(PREFIX): config.text(key) for key in keys}
        name = options.pop("config-secret", "")
        retention = options.pop("retention", config.text("etcd-snapshot-retention"))
        if not any(v != DEFAULTS.get(PREFIX + key, "") for key, v in options.items()):
            if not name:
                raise OSError("s3 configuration was not set")
            if not api:
                raise OSError("cannot use s3 config secret when restoring snapshot")
            bucket = cls(from_secret(api, name))
        else:
            if name:
                log("warning", f'Ignoring s3 configuration from etcd-s3-config-secret "{name}"')
            if authority := options.get("endpoint-ca"):
                options["endpoint-ca"] = Path(authority).read_text()
            bucket = cls(options | {"retention": retention})
        for needed in ("bucket", "endpoint"):  # RKE2's default endpoint is Amazon's
            if not bucket.option(needed):
                raise OSError(f"s3 {needed} was not set")
        if "/" in bucket.option("endpoint"):
            raise OSError("Endpoint url cannot have fully qualified paths.")
        try:
            bucket.request("", "--head")
        except OSError as error:
            raise OSError(f"failed to test for existence of bucket: {error}") from error
        return bucket

    def option(self, name: str) -> str:
        return self.options.get(name, DEFAULTS.get(PREFIX + name, ""))

    def key(self, name: str) -> str:
        return str(PurePosixPath(self.option("folder"), name))

    def location(self, name: str) -> str:
        return f"s3://{self.option('bucket')}/{self.key(name)}"

    def upload(self, file: Path, metadata: dict[str, str]) -> None:
        headers = [w for k, v in metadata.items() for w in ("--header", f"x-amz-meta-{k}: {v}")]
        self.request(quote(self.key(file.name)), "--upload-file", str(file), *headers)

    def download(self, name: str, file: Path) -> None:
        self.request(quote(self.key(name)), "--output", str(file))

    def delete(self, name: str) -> None:
        self.request(quote(self.key(name)), "--request", "DELETE")

    def listing(self, prefix: str = "") -> list[Stored]:
        """Oldest first. One page of 1000 is enough for the lab."""
        folder = self.key("x").removesuffix("x")
        query = urlencode({"list-type": 2, "prefix": folder + prefix}, quote_via=quote)
        found = [
            Stored(
                entry.findtext("{*}Key", "").removeprefix(folder),
                int(entry.findtext("{*}Size", "")),
                entry.findtext("{*}LastModified", ""),
            )
            for entry in ElementTree.fromstring(self.request(f"?{query}")).findall("{*}Contents")
        ]
        return sorted(found, key=lambda stored: stored.modified)

    def request(self, path: str, *flags: str) -> str:
        scheme = "http" if self.option("insecure") in TRUE else "https"
        bucket, endpoint = self.option("bucket"), self.option("endpoint")
        by_name = self.option("bucket-lookup-type") == "dns"
        url = f"{scheme}://{f'{bucket}.{endpoint}' if by_name else f'{endpoint}/{bucket}'}/{path}"
        through = self.option("proxy") or proxy.for_url(url)
        # On curl's standard input, so that no key is on a command line.
        settings = {
            "url": url,
            "user": f"{self.option('access-key')}:{self.option('secret-key')}",
            "aws-sigv4": f"aws:amz:{self.option('region')}:s3",
            "proxy": "" if through == "none" else through,
            "noproxy": "",
            "max-time": str(cron.seconds(self.option("timeout"))),
        }
        if token := self.option("session-token"):
            settings["header"] = f"x-amz-security-token: {token}"
        if self.option("skip-ssl-verify") in TRUE:
            flags = (*flags, "--insecure")
        with tempfile.NamedTemporaryFile("w") as authority:
            if self.option("endpoint-ca"):
                print(self.option("endpoint-ca"), file=authority, flush=True)
                settings["cacert"] = authority.name
            text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
            return run("curl", "--disable", "-fsS", "--config", "-", *flags, stdin=text)


def from_secret(api: Client, name: str) -> dict[str, str]:
    secret = api.find(f"/api/v1/namespaces/kube-system/secrets/{name}")
    if not secret:
        raise NoSecretError(f'failed to get config from etcd-s3-config-secret "{name}"')
    data = {k: v for k, v in secret.get("data", {}).items() if k.startswith(PREFIX)}
    options = {key.removeprefix(PREFIX): b64decode(value).decode() for key, value in data.items()}
    # The config files' retention does not carry over: without its own, a Secret prunes nothing.
    return {"retention": "0"} | options
