"""The supervisor on port 9345. Only /cacerts, /ping and /v1-rke2/token are as RKE2's."""

import json
import secrets
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .common.config import Config
from .common.host import Json, until_done, write
from .common.web import Client
from .datastore import bootstrap, snapshots
from .datastore.etcd import Etcd
from .datastore.snapshots import Snapshots
from .deploy import addons
from .security import passwords, pki, rotations, tokens
from .security.encryption import Encryption
from .security.tokens import Token


@dataclass
class Supervisor:
    config: Config
    etcd: Etcd
    api: Client
    server_token: Token
    agent_token: Token
    # The token that encrypts etcd's bootstrap data. It changes only in a rotation.
    storage_token: Token
    snapshots: Snapshots
    encryption: Encryption

    def answer(self, path: str, authorization: str, body: Json) -> tuple[HTTPStatus, str | Json]:
        if path == "/cacerts":
            return HTTPStatus.OK, pki.SERVER_CA.read_text()
        if path == "/ping":
            return HTTPStatus.OK, "pong"
        is_server = authorization == self.server_token.authorization
        if not is_server and authorization != self.agent_token.authorization:
            return HTTPStatus.UNAUTHORIZED, "not authorized"
        commands: dict[str, Callable[[Json], Json]] = {
            snapshots.PATH: self.snapshots.answer,
            "/v1-rke2/token": self.rotate_token,
            rotations.ROTATE_KEYS_PATH: self.rotate_keys,
            rotations.STATUS_PATH: lambda _: self.encryption.status(),
        }
        match path:
            case "/v1-rke2/server-bootstrap" if is_server:
                return HTTPStatus.OK, {
                    "critical": self.config.critical(),
                    "files": bootstrap.from_disk(),
                    "etcd": [m.client_url for m in self.etcd.members() if not m.is_learner],
                }
            case _ if is_server and path in commands:
                try:
                    return HTTPStatus.OK, commands[path](body)
                except OSError as error:
                    return HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
            case "/v1-rke2/register":
                if not passwords.verify(self.api, body["name"], body["password"]):
                    return HTTPStatus.FORBIDDEN, "hash does not match"
                key, subject = pki.new_key(), f"CN=system:node:{body['name']},O=system:nodes"
                return HTTPStatus.OK, {"key": key, "crt": pki.certify(key, subject, pki.CLIENT_CA)}
            case "/v1-rke2/apiservers":
                path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
                endpoints = self.api.call("GET", path)["endpoints"] or []
                return HTTPStatus.OK, {"addresses": [e["addresses"][0] for e in endpoints]}
            case "/v1-rke2/network":
                return HTTPStatus.OK, {"problem": addons.network_problem(self.api, self.config)}
        return HTTPStatus.FORBIDDEN, "forbidden"

    def rotate_token(self, request: Json) -> Json:
        """Callers are still checked against the token that this server started with."""
        new = Token.parse(request["newToken"] or secrets.token_hex(16), "server")
        agent = self.agent_token if self.config.text("agent-token") else Token("node", new.password)
        bootstrap.rotate(self.storage_token, new, agent)
        write(tokens.SERVER, new.secure(pki.SERVER_CA.read_text()) + "\n")
        self.storage_token = new
        return {}

    def rotate_keys(self, _: Json) -> Json:
        """Answers once the Secrets are encrypted with the new key."""
        self.encryption.rotate()
        until_done("Failed to save the new key", lambda: bootstrap.save(self.storage_token))
        until_done("Failed to set the encryption annotation", self.encryption.annotate)
        return {}

    def listen(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki.SERVING, pki.key_of(pki.SERVING))
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 20

            def handle(self) -> None:
                with suppress(OSError):  # the client has gone, or refused our certificate
                    super().handle()

            def do_GET(self) -> None:
                body = json.loads(
                    self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"
                )
                try:
                    status, reply = answer(self.path, self.headers.get("Authorization", ""), body)
                except OSError as error:
                    status, reply = (
                        HTTPStatus.SERVICE_UNAVAILABLE,
                        f"runtime core not ready: {error}",
                    )
                payload = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(payload)))
                self.end_headers()
                self.wfile.write(payload)

            do_POST = do_PUT = do_GET

        server = ThreadingHTTPServer(("", 9345), Handler)
        # Each handshake runs in its request's thread, so a silent client holds up no other.
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
