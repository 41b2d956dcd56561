"""The snapshots' bucket. curl signs and sends the requests."""

import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from ..common import cron, proxy
from ..common.config import DEFAULTS, TRUE, Config
from ..common.host import run

PREFIX = "etcd-s3-"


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
    def open(cls, config: Config) -> "Bucket":
        """Settings that have once worked in this process are not tested again."""
        keys = [key for key in config.values if key.startswith(PREFIX)]
        bucket = cls({key.removeprefix(PREFIX): config.text(key) for key in keys})
        if bucket not in tested:
            try:
                bucket.test()
            except OSError as error:
                raise OSError(f"failed to initialize S3 client: {error}") from error
            tested.append(bucket)
        return bucket

    def test(self) -> None:
        for needed in ("bucket", "endpoint"):  # RKE2's default endpoint is Amazon's
            if not self.option(needed):
                raise OSError(f"the {needed} is not set")
        self.request("", "--head")

    def option(self, name: str) -> str:
        return self.options.get(name, DEFAULTS.get(PREFIX + name, ""))

    def key(self, name: str) -> str:
        return str(PurePosixPath(self.option("folder"), name))

    def location(self, name: str) -> str:
        return f"s3://{self.option('bucket')}/{self.key(name)}"

    def upload(self, file: Path) -> None:
        self.request(quote(self.key(file.name)), "--upload-file", str(file))

    def download(self, name: str, file: Path) -> None:
        self.request(quote(self.key(name)), "--output", str(file))

    def delete(self, name: str) -> None:
        self.request(quote(self.key(name)), "--request", "DELETE")

    def listing(self, prefix: str = "") -> list[Stored]:
        """Lists the objects, oldest first. One page of 1000 is enough for the lab."""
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
        # The options go to curl's standard input, so that no key is on a command line.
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
        if authority := self.option("endpoint-ca"):
            settings["cacert"] = authority
        text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        return run("curl", "--disable", "-fsS", "--config", "-", *flags, stdin=text)


tested: list[Bucket] = []
