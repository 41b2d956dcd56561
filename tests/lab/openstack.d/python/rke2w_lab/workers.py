"""Waits until the services behind the message queue answer; earlier messages would be lost."""

import functools
import os
import sys
from typing import Any

import oslo_messaging
from oslo_config import cfg

from rke2w_lab.cloud import Cloud, wait_for


def answers(transport: Any, target: Any) -> Any:
    client = oslo_messaging.get_rpc_client(transport, target, timeout=2)
    try:
        return client.call({}, "oslo_rpc_server_ping")
    except oslo_messaging.MessagingTimeout:
        return False


def main(clouds_file: str, rabbitmq_port: str, *computes: str) -> None:
    url = f"rabbit://guest:guest@127.0.0.1:{rabbitmq_port}/"
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, url)
    queues = [
        ("nova", "conductor", None),
        ("nova", "scheduler", None),
        *(("nova", "compute", host) for host in computes),
        ("openstack", "cinder-scheduler", None),
        ("openstack", "cinder-volume.controller@ceph", None),
        ("octavia", "octavia_provisioning_v2", None),
    ]
    for exchange, topic, server in queues:
        target = oslo_messaging.Target(exchange=exchange, topic=topic, server=server)
        wait_for(server or topic, functools.partial(answers, transport, target))

    cinder = Cloud.log_in(clouds_file, "admin").service("volumev3")
    wait_for("the volume backend", lambda: cinder.get("/scheduler-stats/get_pools")["pools"])


if __name__ == "__main__":
    main(*sys.argv[1:])
    # An orderly exit would wait 10 seconds for the queue's connections.
    os._exit(0)
