"""Keeps the lab in step with the cloud until it is killed. `lab up` starts it."""

import argparse
import functools
import logging
import operator
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pymysql

from bridge.commands import CommandError, Namespace, node
from bridge.database import Database
from bridge.machine import Equipment, Machine
from bridge.model import Server, Snapshot, Source
from bridge.network import Fabric
from bridge.scene import Scene

log = logging.getLogger("bridge")

POLL_SECONDS = 0.5
NODE_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}")


class Bridge:
    def __init__(self, sources: list[Source], equipment: Equipment, state: Path) -> None:
        self._sources = sources
        self._equipment = equipment
        self._fabric = Fabric(Namespace(node("namespace")), state)
        self._machines: dict[str, Machine] = {}
        self._rebuilt_for: dict[str, str | None] = {}
        self._volumes: set[str] = set()
        # A node takes seconds to start or stop, which must not hold up a floating IP.
        self._workers = ThreadPoolExecutor(max_workers=16)
        self._busy: dict[str, Future[None]] = {}

    def step(self, boot_new_servers: bool) -> bool:
        """Moves the lab towards the cloud's current state, and returns whether the two match."""
        failed = self._collect_finished_work()
        snapshots = {source: source.snapshot() for source in self._sources}
        cloud: Snapshot = functools.reduce(operator.or_, snapshots.values())
        source_of = {server: source for source, it in snapshots.items() for server in it.servers}
        if boot_new_servers:
            for server in cloud.ports.keys() - self._machines.keys():
                self._adopt(cloud.servers[server], cloud, source_of[server])
        machines = self._machines.copy()
        self._fabric.follow(cloud, [port for it in machines.values() for port in it.ports])

        for server in machines.keys() - self._busy.keys() - failed:
            machine, wanted = machines[server], cloud.servers.get(server)
            if wanted and wanted.last_rebuild != self._rebuilt_for.get(server):
                self._rebuilt_for[server] = wanted.last_rebuild
                machine.rebuild(source_of[server].first_boot(server))
            if wanted is None:
                self._busy[server] = self._workers.submit(self._remove, server)
            elif not machine.matches(wanted):
                self._volumes |= wanted.volumes.keys()
                switches = [self._fabric.switches[it.network].namespace for it in machine.ports]
                self._busy[server] = self._workers.submit(machine.follow, wanted, switches)

        settled = not self._busy and not failed
        if settled:
            for volume in self._volumes - cloud.volumes:
                node("rm-volume", volume)
                self._volumes.remove(volume)
        return settled

    def _adopt(self, server: Server, cloud: Snapshot, source: Source) -> None:
        taken = any(machine.name == server.name for machine in self._machines.copy().values())
        name = server.name if NODE_NAME.fullmatch(server.name) and not taken else server.id
        ports = [it[server.id] for it in (cloud.ports, cloud.second_ports) if server.id in it]
        first_boot = source.first_boot(server.id)
        self._machines[server.id] = Machine(name, ports, first_boot, self._equipment)

    def _remove(self, server: str) -> None:
        self._machines[server].delete()
        del self._machines[server]

    def _collect_finished_work(self) -> set[str]:
        """Returns the servers whose work failed. A later step tries them again."""
        failed = set()
        for server in [server for server, work in self._busy.items() if work.done()]:
            try:
                self._busy.pop(server).result()
            except CommandError as error:
                log.error("%s", error)
                failed.add(server)
        return failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="bridge", description=__doc__)
    parser.add_argument("--database-port", type=int, help="of OpenStack, if that runs")
    parser.add_argument("--node-files", type=Path, required=True)
    parser.add_argument("--kubernetes-programs", type=Path, help="if nodes run the stand-in")
    parser.add_argument("--state", type=Path, required=True)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    equipment = Equipment(options.node_files, options.kubernetes_programs)
    sources: list[Source] = [Scene(options.state / "scene.json")]
    if options.database_port:
        sources.append(Database(options.database_port))
    bridge = Bridge(sources, equipment, options.state)
    settled: Path = options.state / "settled"
    while True:
        started = time.time()
        try:
            if bridge.step(boot_new_servers=not (options.state / "no-nodes").exists()):
                # Everything that the cloud held at that time has been applied.
                draft = settled.with_suffix(".new")
                draft.write_text(str(started))
                draft.replace(settled)
        except (CommandError, pymysql.MySQLError):
            # With a half-made router or a stale filter, tests would give false results.
            log.exception("cannot follow the cloud; run 'lab down', then 'lab up'")
            raise SystemExit(1) from None
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main()
