"""Join tokens, short and secure."""

import re
import secrets
from base64 import b64encode
from dataclasses import dataclass, field
from hashlib import sha256

from ..common.config import Config
from ..common.host import DATA, FatalError
from ..common.web import Client, tls

SERVER = DATA / "server/token"


@dataclass(frozen=True)
class Token:
    user: str
    password: str = field(repr=False)
    ca_hash: str = ""

    @classmethod
    def parse(cls, text: str, default_user: str) -> "Token":
        if not text.startswith("K10"):
            return cls(default_user, text)
        secure = re.fullmatch(r"K10([^:]*)::([^:]+):(.+)", text)
        if not secure:
            raise FatalError("invalid token format")
        if len(secure[1]) not in (0, 64):
            raise FatalError("invalid token CA hash length")
        return cls(secure[2], secure[3], secure[1])

    def secure(self, ca: str) -> str:
        return f"K10{sha256(ca.encode()).hexdigest()}::{self.user}:{self.password}"

    @property
    def digest(self) -> str:
        return sha256(self.password.encode()).hexdigest()[:12]

    @property
    def authorization(self) -> str:
        return "Basic " + b64encode(f"{self.user}:{self.password}".encode()).decode()

    def connect(self, url: str) -> tuple[Client, str]:
        """A supervisor's client and CA. A short token trusts whichever CA it is served."""
        try:
            ca = Client(url, tls(None)).text("GET", "/cacerts")
        except OSError as error:
            raise OSError(f"failed to get CA certs: {error}") from error
        found = sha256(ca.encode()).hexdigest()
        if self.ca_hash not in ("", found):
            raise OSError(
                "token CA hash does not match the Cluster CA certificate hash: "
                f"{self.ca_hash} != {found}"
            )
        return Client(url, tls(ca), {"Authorization": self.authorization}), ca


def local_supervisor(timeout: float) -> Client:
    """How RKE2's subcommands reach the server that runs beside them."""
    supervisor, _ = Token.parse(SERVER.read_text().strip(), "server").connect(
        "https://127.0.0.1:9345"
    )
    supervisor.timeout = timeout
    return supervisor


def of_server(config: Config) -> Token:
    saved = Token.parse(SERVER.read_text().strip(), "server").password if SERVER.exists() else ""
    given = Token.parse(config.text("token"), "server")
    if re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", given.password):
        raise FatalError(
            "failed to normalize server token; must be in format "
            "K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>"
        )
    if config.text("server") and not (given.password or saved):
        raise FatalError("token is required to join a cluster")
    return Token("server", given.password or saved or secrets.token_hex(16), given.ca_hash)
