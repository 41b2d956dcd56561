"""Calls to a node's ports, from the client and from other nodes."""

import errno
import socket

from bridge.network import CLIENT
from helpers.harness import on_node
from rke2w_lab.cloud import wait_for

GREET = """\
#!/bin/sh
echo "$(hostname -s) $SOCAT_PEERADDR"
exec cat
"""


def listen(node, *ports):
    """Starts listeners that answer with the node's name and the caller's address, then echo."""
    on_node(node, "cat >/usr/local/bin/greet; chmod +x /usr/local/bin/greet", input=GREET)
    for port in ports:
        server = f"socat TCP4-LISTEN:{port},fork,reuseaddr EXEC:/usr/local/bin/greet"
        on_node(node, f"systemd-run --unit greet-{port} {server}")
        wait_for(f"port {port}", lambda port=port: greeting_from(node, "127.0.0.1", port))


def answers(address, port, source=CLIENT):
    try:
        socket.create_connection((address, port), timeout=5, source_address=(source, 0)).close()
    except TimeoutError:
        return False
    return True


def connect(address, port, source=CLIENT):
    return socket.create_connection((address, port), timeout=3, source_address=(source, 0))


def greeting(address, port, source=CLIENT):
    """The name of the node that answers and the address that it sees, or None."""
    try:
        with connect(address, port, source) as connection:
            return connection.recv(100).decode().strip()
    except TimeoutError:
        return None
    except OSError as error:
        if error.errno != errno.EHOSTUNREACH:
            raise
        return None


def greeting_from(node, address, port):
    call = f"socat -t 3 - TCP4:{address}:{port},connect-timeout=3 </dev/null"
    return on_node(node, call, check=False).stdout.strip() or None


def echoes(connection):
    try:
        connection.sendall(b"ping")
        return connection.recv(4) == b"ping"
    except (TimeoutError, ConnectionError):
        return False


def open_echo(address, port):
    connection = connect(address, port)
    connection.recv(100)
    assert echoes(connection)
    return connection


def answers_from(node, address, port):
    call = f"socat -u /dev/null TCP4:{address}:{port},connect-timeout=3"
    return on_node(node, call, check=False).returncode == 0
