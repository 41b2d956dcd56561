"""An HTTP proxy that makes the lab's OpenStack misbehave. It forwards only to loopback.

Besides the faults that a test asks for, each listing comes in pages of two and is out of date.
"""

import contextlib
import enum
import http.client
import json
import random
import re
import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

LAG_SECONDS = 4
PAGE = 2
PAGED = re.compile(
    r"/(detail|networks|subnets|routers|ports|floatingips|security-groups"
    r"|os-server-groups|os-keypairs|images|loadbalancers)$"
)
# Keystone has no pages.
LISTED = re.compile(rf"{PAGED.pattern}|/(application_)?credentials$")
ID = re.compile(r"[0-9a-f][0-9a-f-]{11,}")
NAME = re.compile(rb'"(?:name|description)": ?"([^"]+)"')
HOP_HEADERS = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


class Fault(enum.Enum):
    THROTTLED = "429"
    THROTTLED_FOR_A_WHILE = "429 with Retry-After"
    INTERNAL_ERROR = "500"
    BAD_GATEWAY = "502"
    UNAVAILABLE = "503"
    ERROR_PAGE = "an HTML error page"
    RESET = "a reset"
    # With these faults, the request still takes effect.
    LOST_REPLY = "504 after the effect"
    LATE_RESET = "a reset after the effect"
    HANG = "a hang"


@dataclass(frozen=True)
class Call:
    method: str
    host: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes

    @property
    def is_write(self) -> bool:
        return self.method not in ("GET", "HEAD") and not self.path.endswith("/auth/tokens")

    @property
    def line(self) -> str:
        """Identifies the request by its method, its path and the name in its body."""
        name = NAME.search(self.body)
        return f"{self.method} {self.path} {name[1].decode() if name else ''}".strip()


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    def json(self) -> Any:
        return json.loads(self.body) if self.body.startswith(b"{") else {}


REFUSALS = {
    Fault.THROTTLED: Reply(429),
    Fault.THROTTLED_FOR_A_WHILE: Reply(429, headers={"Retry-After": "2"}),
    Fault.INTERNAL_ERROR: Reply(500, b'{"error": {"message": "An unexpected error occurred."}}'),
    Fault.BAD_GATEWAY: Reply(502),
    Fault.UNAVAILABLE: Reply(503),
    Fault.ERROR_PAGE: Reply(
        503,
        b"<html><body><h1>503 Service Unavailable</h1>\nNo server is available.</body></html>",
        {"Content-Type": "text/html"},
    ),
}
EXPIRED = Reply(401, b'{"error": {"message": "The request requires authentication."}}')

Chooser = Callable[[Call], Fault | None]


def seeded(seed: int, share: float) -> Chooser:
    """Picks a fault from the request and its attempt number, so concurrent calls do not matter.

    A write that hangs would cost two minutes, so that is left to `each_change_once`.
    """
    turns: Counter[str] = Counter()

    def choose(call: Call) -> Fault | None:
        subject = ID.sub("ID", call.line)
        turns[subject] += 1
        lot = random.Random(f"{seed} {subject} {turns[subject]}")
        faults = [it for it in Fault if it != Fault.HANG or call.method == "GET"]
        weights = [1 if it == Fault.HANG else 3 for it in faults]
        return lot.choices(faults, weights)[0] if lot.random() < share else None

    return choose


def each_change_once(hang: str) -> Chooser:
    """Each write takes effect and loses its first reply. One whose line ends in `hang` hangs."""
    seen: set[str] = set()

    def choose(call: Call) -> Fault | None:
        if not call.is_write or call.line in seen:
            return None
        seen.add(call.line)
        if call.line.endswith(hang):
            return Fault.HANG
        return Fault.LOST_REPLY if len(seen) % 2 else Fault.LATE_RESET

    return choose


def forward(call: Call) -> Reply:
    target = f"{call.path}?{urlencode(call.query)}".removesuffix("?")
    with contextlib.closing(http.client.HTTPConnection(call.host, timeout=180)) as connection:
        connection.request(call.method, target, call.body or None, call.headers)
        response = connection.getresponse()
        return Reply(response.status, response.read(), end_to_end(response.headers))


def end_to_end(headers: Any) -> dict[str, str]:
    return {name.lower(): text for name, text in headers.items() if name.lower() not in HOP_HEADERS}


class Replica:
    """Answers listings without what was just made, and with what was just deleted."""

    def __init__(self) -> None:
        self.made: dict[str, float] = {}
        self.deleted: dict[str, float] = {}
        self.shown: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.seen: Counter[str] = Counter()

    def answer(self, call: Call) -> Reply:
        if call.method == "GET" and LISTED.search(call.path):
            return self._list(call)
        reply = forward(call)
        if reply.status < 300 and call.is_write:
            self._note(call, reply.json())
        return reply

    def _note(self, call: Call, body: Any) -> None:
        if call.path.endswith("/add_router_interface"):
            self.made[body["port_id"]] = time.monotonic()
        elif call.method == "POST":
            made = (it["id"] for it in body.values() if isinstance(it, dict) and "id" in it)
            self.made |= dict.fromkeys(made, time.monotonic())
        # Deleted servers and volumes stay listed for a while without the proxy's help.
        elif call.method == "DELETE" and not re.search("/(servers|volumes)/", call.path):
            self.deleted[call.path.rpartition("/")[2]] = time.monotonic()

    def _list(self, call: Call) -> Reply:
        is_first_page = call.query.keys().isdisjoint({"marker", "offset"})
        filters = {key: text for key, text in call.query.items() if key not in ("marker", "limit")}
        shown = self.shown[f"{call.path} {sorted(filters.items())}"]
        query = call.query | ({"limit": str(PAGE)} if PAGED.search(call.path) else {})
        self.seen["a later page"] += not is_first_page
        while True:
            reply = forward(replace(call, query=query))
            if reply.status != 200:
                return reply
            page = reply.json()
            (member,) = (
                key for key, it in page.items() if isinstance(it, list) and "links" not in key
            )
            rows = [row for row in page[member] if not is_recent(self.made, row.get("id"))]
            self.seen["a listing that lacks something new"] += rows != page[member]
            # No cloud has an empty page in the middle.
            if rows or not any(link["rel"] == "next" for link in page.get(f"{member}_links", [])):
                break
            query["marker"] = page[member][-1]["id"]

        ids = [row.get("id") for row in rows]
        shown.update(zip(ids, rows, strict=True))
        gone = [row for it, row in shown.copy().items() if is_recent(self.deleted, it)]
        ghosts = [row for row in gone if is_first_page and row["id"] not in ids]
        self.seen["a listing with something deleted"] += bool(ghosts)
        return replace(reply, body=json.dumps(page | {member: ghosts + rows}).encode())


def is_recent(times: dict[str, float], resource: str | None) -> bool:
    return resource in times and time.monotonic() < times[resource] + LAG_SECONDS


class FaultyProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, choose: Chooser) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.replica, self.calls = Replica(), 0
        self.faults: list[tuple[Fault, Call]] = []
        self.expired: set[str] = set()
        self._choose, self._expiry, self._lock = choose, 0, threading.Lock()

    def expire_token_in(self, calls: int) -> None:
        self._expiry = self.calls + calls

    def meet(self, call: Call) -> Fault | None:
        with self._lock:
            self.calls += 1
            if 0 < self._expiry <= self.calls and "x-auth-token" in call.headers:
                self.expired.add(call.headers["x-auth-token"])
                self._expiry = 0
            if fault := self._choose(call):
                self.faults.append((fault, call))
            return fault

    def tally(self) -> Counter[str]:
        faults = Counter(fault.value for fault, _ in self.faults)
        return faults + self.replica.seen + Counter({"an expired token": len(self.expired)})

    @contextlib.contextmanager
    def serving(self) -> Iterator[dict[str, str]]:
        """Runs the proxy, and yields the environment variables that send a program through it."""
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield {"HTTP_PROXY": f"http://127.0.0.1:{self.server_port}", "NO_PROXY": ""}
        finally:
            self.shutdown()
            self.server_close()


class Handler(BaseHTTPRequestHandler):
    """Serves one request on each connection."""

    server: FaultyProxy

    def serve(self) -> None:
        url = urlsplit(self.path)
        if url.hostname != "127.0.0.1":
            return self.reply(Reply(403))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        call = Call(self.command, url.netloc, url.path, query, end_to_end(self.headers), body)

        fault = self.server.meet(call)
        if fault in REFUSALS:
            return self.reply(REFUSALS[fault])
        if fault == Fault.RESET:
            return self.reset()
        is_expired = call.headers.get("x-auth-token") in self.server.expired
        reply = EXPIRED if is_expired else self.server.replica.answer(call)
        match fault:
            case Fault.LOST_REPLY:
                self.reply(Reply(504))
            case Fault.LATE_RESET:
                self.reset()
            case Fault.HANG:
                self.rfile.read()  # until the client gives up
            case _:
                self.reply(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, reply: Reply) -> None:
        with contextlib.suppress(ConnectionError):
            self.send_response_only(reply.status)
            for name, text in (reply.headers | {"content-length": str(len(reply.body))}).items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(reply.body)

    def reset(self) -> None:
        # Closing with no time to linger sends RST. The socket closes with the last of its files.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
