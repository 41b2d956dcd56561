"""The bridge's load balancers, public network, client routes and closed networks."""

from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

from bridge.network import CLIENT, PUBLIC_NETWORK, STRANGER
from bridge.web import APT_HOST
from helpers.harness import on_node, routed, run, settle
from helpers.probes import answers, connect, echoes, greeting, greeting_from, open_echo
from helpers.site_builder import PROXY_PASSWORD, Proxy, Site
from rke2w_lab.cloud import wait_for

pytestmark = pytest.mark.soak

OPEN, CLOSED = 7000, 7001
VIP = "192.168.42.4"


def fetches(node, options=""):
    call = f"curl -fsS --max-time 5 {options} https://{APT_HOST}/Release"
    return on_node(node, call, check=False).returncode == 0


class Balancer:
    def __init__(self, site):
        self.site, self.octavia = site, site.project.octavia
        made = self.octavia.create(
            "/loadbalancers", "loadbalancer", vip_subnet_id=site.subnet, vip_address=VIP
        )
        self.id, self.path = made["id"], f"/loadbalancers/{made['id']}"
        site.callback(site.delete, self.octavia, self.path, "?cascade=true")
        self.settle()
        _, self.public = site.floating_ip(made["vip_port_id"])

    def settle(self):
        def status():
            return self.octavia.get(self.path)["loadbalancer"]["provisioning_status"]

        wait_for("Octavia", lambda: status() == "ACTIVE")
        settle()

    def add(self, path, kind, **fields):
        made = self.octavia.create(path, kind, **fields)
        self.settle()
        return made["id"]

    def serve(self, port, members, member_port=OPEN, protocol="TCP", **tunings):
        """Returns the ids of the listener and of its pool."""
        fields = {"loadbalancer_id": self.id, "protocol": "TCP", "protocol_port": port}
        listener = self.add("/listeners", "listener", **fields, **tunings)
        fields = {"listener_id": listener, "protocol": protocol, "lb_algorithm": "ROUND_ROBIN"}
        pool = self.add("/pools", "pool", **fields)
        for member in members:
            self.enrol(pool, member, member_port)
        return listener, pool

    def enrol(self, pool, server, port=OPEN):
        self.add(f"/pools/{pool}/members", "member", address=server.address, protocol_port=port)

    def answering(self, port):
        return {(greeting(self.public, port) or "nobody").split()[0] for _ in range(4)}


@pytest.fixture(scope="module")
def lab(demo, key):
    """A network with no outbound route. `one` has a floating IP and `two` has none."""
    before = demo.inventory()
    with Site(demo, key) as site:
        site.lay_out(outbound=False)
        site.admit(OPEN, remote_ip_prefix="192.168.42.0/24")
        site.admit(OPEN, remote_ip_prefix=f"{CLIENT}/32")
        site.admit(CLOSED, remote_group_id=site.group)
        one, two = site.server("one", "192.168.42.251"), site.server("two", "192.168.42.252")
        site.floating_ip(one.port)
        balancer = Balancer(site)
        site.await_boot(one, two)
        yield SimpleNamespace(site=site, one=one, two=two, balancer=balancer)
    settle()
    assert demo.inventory() == before
    assert balancer.id[:8] not in run("ip", "netns", "list").stdout


def test_a_balancer_follows_its_members_and_calls_them_from_the_subnet(lab):
    balancer = lab.balancer
    _, pool = balancer.serve(80, [lab.one])
    name, caller = greeting(balancer.public, 80).split()
    assert name == "one"
    assert caller.startswith("192.168.42.") and caller != VIP
    assert greeting_from("two", VIP, 80) == f"one {caller}"
    assert not answers(balancer.public, 81)
    with open_echo(balancer.public, 80) as earlier:
        balancer.enrol(pool, lab.two)
        assert balancer.answering(80) == {"one", "two"}
        assert echoes(earlier)


def test_a_balancer_is_in_no_security_group(lab):
    lab.balancer.serve(82, [lab.one], member_port=CLOSED, timeout_member_connect=300)
    assert greeting_from("two", lab.one.address, CLOSED)
    assert not greeting(lab.balancer.public, 82)


def test_an_allow_list_closes_a_listener_to_others(lab):
    balancer = lab.balancer
    listener, _ = balancer.serve(83, [lab.one])
    assert answers(balancer.public, 83, STRANGER)
    changes = {"listener": {"allowed_cidrs": [f"{CLIENT}/32"]}}
    balancer.octavia.put(f"/listeners/{listener}", changes)
    balancer.settle()
    assert answers(balancer.public, 83)
    assert not answers(balancer.public, 83, STRANGER)


def test_a_listener_has_its_connection_limit_and_idle_timeout(lab):
    public = lab.balancer.public
    lab.balancer.serve(84, [lab.one], connection_limit=1)
    with open_echo(public, 84):
        assert greeting(public, 84) is None
    lab.balancer.serve(85, [lab.one], timeout_client_data=1500, timeout_member_data=1500)
    with open_echo(public, 85) as idle:
        idle.settimeout(20)
        assert idle.recv(1) == b""


def test_a_proxy_pool_names_the_client(lab):
    lab.balancer.serve(86, [lab.one], protocol="PROXY")
    with connect(lab.balancer.public, 86) as connection, connection.makefile() as lines:
        _, echoed = lines.readline(), lines.readline()
    assert echoed.startswith(f"PROXY TCP4 {CLIENT} {VIP} ")


def test_a_health_monitor_takes_out_a_member_and_brings_it_back(lab):
    balancer = lab.balancer
    _, pool = balancer.serve(87, [lab.one, lab.two], timeout_member_connect=20000)
    checks = {"type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1}
    balancer.add("/healthmonitors", "healthmonitor", pool_id=pool, **checks)
    # HAProxy's own retries skip a member that refuses connections, but not a silent one.
    lab.site.update("port", lab.two.port, security_groups=[])
    try:
        wait_for("two to be out", lambda: balancer.answering(87) == {"one"}, 60)
    finally:
        lab.site.update("port", lab.two.port, security_groups=[lab.site.group])
    wait_for("two to be back", lambda: balancer.answering(87) == {"one", "two"}, 60)


def test_a_route_lets_the_client_reach_what_the_rules_admit(lab):
    with routed():
        assert greeting(lab.two.address, OPEN) == f"two {CLIENT}"
        assert greeting(lab.two.address, CLOSED) is None
    assert "unreachable" in run("ip", "route", "get", lab.two.address, check=False).stderr


def test_a_closed_network_reaches_the_outside_only_through_the_proxy(lab):
    lab.site.admit(3128, remote_group_id=lab.site.group)
    proxy = Proxy(lab.one)
    assert not fetches("two")
    assert not fetches("two", f"--proxy {proxy.url.replace(PROXY_PASSWORD, 'wrong')}")
    assert proxy.hosts() == []
    assert fetches("two", f"--proxy {proxy.url}")
    assert proxy.hosts() == [APT_HOST]


def test_a_port_on_the_public_network_is_reached_directly_and_filtered(lab, site, demo):
    (network,) = demo.neutron.get("/networks?name=ext-net1")["networks"]
    assert (network["shared"], network["router:external"]) == (True, False)
    site.join(network["id"])
    site.admit(OPEN, remote_ip_prefix=f"{CLIENT}/32")
    server = site.server("exposed")
    site.await_boot(server)
    assert IPv4Address(server.address) in PUBLIC_NETWORK
    assert greeting(server.address, OPEN) == f"exposed {CLIENT}"
    assert greeting(server.address, CLOSED) is None
    assert greeting(server.address, OPEN, STRANGER) is None
    assert fetches("exposed")
