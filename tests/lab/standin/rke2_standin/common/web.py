"""JSON over HTTPS, for the API server, etcd's gateway and the supervisor."""

import http.client
import json
import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import proxy
from .host import Json


class StatusError(OSError):
    def __init__(self, url: str, status: int, body: str) -> None:
        try:
            message = json.loads(body)["message"]
        except (ValueError, KeyError):
            message = body.strip().rpartition("\n")[2]
        super().__init__(f"{url}: {status} {HTTPStatus(status).phrase}: {message}")
        self.status = status


def tls(ca: str | None, identity: Path | None = None) -> ssl.SSLContext:
    """Trusts one CA, given as PEM, or anyone. `identity` is a certificate beside its key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca is None:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    else:
        context.load_verify_locations(cadata=ca)
    if identity:
        context.load_cert_chain(identity, identity.with_suffix(".key"))
    return context


@dataclass
class Client:
    """An HTTPS client whose every failure is an OSError."""

    url: str
    context: ssl.SSLContext
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 10

    def connection(self) -> http.client.HTTPSConnection:
        """Connects through the proxy, unless NO_PROXY covers the address."""
        target, through = urlsplit(self.url).netloc, urlsplit(proxy.for_url(self.url))
        login, _, first_hop = through.netloc.rpartition("@")
        connection = http.client.HTTPSConnection(
            first_hop or target, timeout=self.timeout, context=self.context
        )
        if first_hop:
            basic = f"Basic {b64encode(unquote(login).encode()).decode()}"
            connection.set_tunnel(target, headers={"Proxy-Authorization": basic} if login else {})
        return connection

    def text(self, method: str, path: str, body: Json | None = None) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = self.connection()
        try:
            payload = None if body is None else json.dumps(body)
            connection.request(method, path, payload, {"Content-Type": kind, **self.headers})
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"{self.url}{path}: {error}") from error
        finally:
            connection.close()
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise StatusError(self.url + path, response.status, text)
        return text

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        reply: Json = json.loads(self.text(method, path, body))
        return reply

    def find(self, path: str) -> Json | None:
        try:
            return self.call("GET", path)
        except StatusError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def items(self, path: str) -> list[Json]:
        return list(self.call("GET", path)["items"])
