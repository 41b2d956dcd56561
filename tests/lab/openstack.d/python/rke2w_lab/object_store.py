"""Swift's proxy, account, container and object servers in a single process."""

import eventlet

eventlet.monkey_patch()

import logging
import os
import sys

import eventlet.wsgi
from swift.common import constraints, storage_policy, utils, wsgi
from swift.common.http_protocol import SwiftHttpProtocol
from swift.common.middleware.s3api.s3request import SigCheckerV4
from swift.common.ring import RingBuilder

STORAGE_SERVERS = ("account", "container", "object")


def port_of(etc: str, server: str) -> int:
    return int(wsgi.appconfig(f"{etc}/swift-{server}.conf")["bind_port"])


def write_ring(etc: str, server: str) -> None:
    builder = RingBuilder(part_power=4, replicas=1, min_part_hours=0)
    device = {"region": 1, "zone": 1, "weight": 1, "device": "disk"}
    builder.add_dev({**device, "ip": "127.0.0.1", "port": port_of(etc, server)})
    builder.rebalance()
    builder.get_ring().save(f"{etc}/{server}.ring.gz")


def main(etc: str) -> None:
    # Swift otherwise insists on syslog and on /etc/swift.
    utils.logs.ThreadSafeSysLogHandler = lambda *args, **kwargs: logging.StreamHandler()
    # Over plain HTTP, RKE2 also signs each chunk of an upload, which it never does over a real
    # cloud's HTTPS. Keystone checks the request's signature, and Swift has no secret for the rest.
    SigCheckerV4.check_chunk_signature = lambda *args: True
    utils.set_swift_dir(etc)
    storage_policy.reload_storage_policies()
    constraints.reload_constraints()

    for server in STORAGE_SERVERS:
        if not os.path.exists(f"{etc}/{server}.ring.gz"):
            write_ring(etc, server)

    pool = eventlet.GreenPool()
    for server in (*STORAGE_SERVERS, "proxy"):
        pool.spawn(
            eventlet.wsgi.server,
            site=wsgi.loadapp(f"{etc}/swift-{server}.conf"),
            sock=eventlet.listen(("127.0.0.1", port_of(etc, server)), reuse_port=False),
            protocol=SwiftHttpProtocol,
            capitalize_response_headers=False,
            log_output=False,
        )
    pool.waitall()


if __name__ == "__main__":
    main(sys.argv[1])
