"""Tests of the lab's bridge. It must refuse what a cloud refuses, or other tests prove little."""

import base64
from types import SimpleNamespace

import pytest

from bridge.network import CLIENT, STRANGER
from helpers.harness import LAB, node_states, on_node, run, settle
from helpers.probes import echoes, greeting, greeting_from, open_echo
from helpers.site_builder import Site
from rke2w_lab.cloud import wait_for

OPEN, CLOSED = 7000, 7001
VIP = "192.168.42.4"
RELEASES = "https://github.com/rancher/rke2/releases/download"


@pytest.fixture(scope="module")
def lab(demo, key):
    """`one` and `two` share a security group. `bare` has no port security."""
    with Site(demo, key) as site:
        site.lay_out()
        for port in (22, OPEN):
            site.admit(port, remote_ip_prefix=f"{CLIENT}/32")
        site.admit(OPEN, remote_group_id=site.group)
        vip_port = site.port(VIP)
        one, two = site.server("one", "192.168.42.11"), site.server("two", "192.168.42.12")
        bare = site.server("bare", "192.168.42.13", port_security_enabled=False)
        site.await_boot(one, two, bare)
        floating, public = site.floating_ip(one.port)
        yield SimpleNamespace(
            site=site,
            one=one,
            two=two,
            bare=bare,
            vip_port=vip_port,
            public=public,
            point_at=lambda port: site.update("floatingip", floating, port_id=port),
        )


@pytest.fixture(autouse=True)
def floating_ip_on_one(lab):
    lab.point_at(lab.one.port)


def boot_id(node):
    return on_node(node, "cat /proc/sys/kernel/random/boot_id").stdout


def test_the_images_user_logs_in_with_the_key_from_gzipped_user_data(lab, key):
    options = ("-F", "none", "-o", "StrictHostKeyChecking=accept-new", "-o", "BatchMode=yes")
    hosts = ("-o", f"UserKnownHostsFile={key.with_name('known_hosts')}")
    login = run("ssh", *options, *hosts, "-i", key, f"ubuntu@{lab.public}", "sudo hostname -s")
    assert login.stdout == "one\n"


def test_a_rule_admits_its_port_and_source_only(lab):
    assert greeting(lab.public, OPEN) == f"one {CLIENT}"
    assert greeting(lab.public, CLOSED) is None
    assert greeting(lab.public, OPEN, source=STRANGER) is None


def test_a_remote_group_admits_its_members_only(lab):
    assert greeting_from("two", lab.one.address, OPEN) == f"one {lab.two.address}"
    assert greeting_from("two", lab.one.address, CLOSED) is None
    assert greeting_from("bare", lab.one.address, OPEN) is None


def test_removing_a_rule_cuts_what_it_admitted(lab):
    rule = lab.site.admit(CLOSED, remote_ip_prefix="0.0.0.0/0")
    with open_echo(lab.public, CLOSED) as cut, open_echo(lab.public, OPEN) as kept:
        lab.site.neutron.delete(rule)
        settle()
        assert not echoes(cut)
        assert echoes(kept)


def test_a_port_with_no_group_answers_nobody_and_calls_nobody(lab):
    assert greeting_from("two", lab.bare.address, OPEN) == f"bare {lab.two.address}"
    lab.site.update("port", lab.two.port, security_groups=[])
    try:
        assert greeting_from("two", lab.bare.address, OPEN) is None
        assert greeting_from("one", lab.two.address, OPEN) is None
    finally:
        lab.site.update("port", lab.two.port, security_groups=[lab.site.group])


def test_without_port_security_only_the_host_firewall_filters(lab):
    lab.point_at(lab.bare.port)
    assert greeting(lab.public, CLOSED, source=STRANGER) == f"bare {STRANGER}"
    on_node("bare", f"ufw allow {OPEN}/tcp; ufw --force enable")
    try:
        assert greeting(lab.public, OPEN) == f"bare {CLIENT}"
        assert greeting(lab.public, CLOSED) is None
    finally:
        on_node("bare", "ufw disable")


def test_a_vip_needs_an_address_pair_and_follows_its_holder(lab):
    def claim(node):
        on_node(node, f"ip address replace {VIP}/32 dev ens3; arping -U -c 1 -I ens3 {VIP} || :")

    def release(node):
        on_node(node, f"ip address delete {VIP}/32 dev ens3")

    lab.point_at(lab.vip_port)
    claim("two")
    assert greeting(lab.public, OPEN) is None

    lab.site.update("port", lab.two.port, allowed_address_pairs=[{"ip_address": VIP}])
    claim("two")
    assert greeting(lab.public, OPEN) == f"two {CLIENT}"

    release("two")
    claim("bare")
    assert greeting(lab.public, OPEN) == f"bare {CLIENT}"
    release("bare")


def test_moving_a_floating_ip_cuts_its_connections(lab):
    with open_echo(lab.public, OPEN) as connection:
        lab.point_at(lab.two.port)
        assert not echoes(connection)
    assert greeting(lab.public, OPEN) == f"two {CLIENT}"
    lab.point_at(None)
    assert greeting(lab.public, OPEN) is None


def test_a_node_that_calls_a_floating_ip_comes_from_its_own_public_address(lab):
    _, public = lab.site.floating_ip(lab.bare.port)
    try:
        assert greeting_from("one", public, OPEN) == f"bare {lab.public}"
    finally:
        (floating,) = lab.site.neutron.get(f"/floatingips?port_id={lab.bare.port}")["floatingips"]
        lab.site.update("floatingip", floating["id"], port_id=None)


def test_the_client_has_no_route_to_private_addresses_or_out(lab):
    assert "unreachable" in run("ip", "route", "get", lab.bare.address, check=False).stderr
    assert run("ip", "route", "show", "default").stdout == ""


def test_two_networks_with_one_range_stay_apart(lab, demo, key):
    with Site(demo, key) as other:
        other.lay_out()
        twin = other.server("twin", lab.bare.address, port_security_enabled=False)
        other.await_boot(twin)
        _, public = other.floating_ip(twin.port)
        assert greeting(public, OPEN) == f"twin {CLIENT}"
        assert greeting_from("one", lab.bare.address, OPEN) == f"bare {lab.one.address}"
    settle()
    assert "twin" not in node_states()


def test_apt_installs_a_package():
    assert on_node("two", "hello", check=False).returncode == 127
    on_node("two", "apt-get -qq --error-on=any update; apt-get -qq install hello")
    assert on_node("two", "hello").stdout == "Hello, world!\n"


def test_nvidias_source_needs_its_key_and_a_driver_needs_a_reboot():
    site = "https://nvidia.github.io/libnvidia-container"
    source = f"echo 'deb {site}/stable/deb/amd64 /' >/etc/apt/sources.list.d/nvidia.list"
    assert "not signed" in on_node("bare", f"{source}; apt-get -qq update", check=False).stderr
    on_node(
        "bare",
        f"""curl -fsS {site}/gpgkey >/etc/apt/trusted.gpg.d/nvidia.asc
        apt-get -qq update; apt-get -qq install nvidia-container-toolkit nvidia-driver-580
        nvidia-container-runtime""",
    )
    assert "not loaded" in on_node("bare", "nvidia-smi", check=False).stdout
    failed = on_node("bare", "apt-get -qq install nvidia-driver-470", check=False)
    assert failed.returncode and "did not build" in failed.stdout + failed.stderr


def test_the_release_host_serves_an_archive_and_its_checksum():
    release = f"{RELEASES}/v1.36.3%2Brke2r1"
    on_node(
        "two",
        f"""cd "$(mktemp -d)"
        curl -fsSL -O {release}/rke2.linux-amd64.tar.gz -O {release}/sha256sum-amd64.txt
        curl -fsSL -O {release}/rke2-images-core.linux-amd64.tar.zst
        sha256sum --check --ignore-missing sha256sum-amd64.txt
        tar -tf rke2.linux-amd64.tar.gz | grep 'bin/rke2$'""",
    )
    missing = on_node("two", f"curl -fsSL {RELEASES}/v1.36/sha256sum-amd64.txt", check=False)
    assert "404" in missing.stderr


def test_a_node_follows_its_servers_power(lab, demo):
    boots = {boot_id("one")}
    demo.act(lab.one.id, "os-stop", until="SHUTOFF")
    assert node_states()["one"] == "stopped"
    assert greeting(lab.public, OPEN) is None

    for action, arguments in [
        ("os-start", None),
        ("reboot", {"type": "SOFT"}),
        ("reboot", {"type": "HARD"}),
    ]:
        demo.act(lab.one.id, action, until="ACTIVE", arguments=arguments)
        run(LAB / "node", "wait", "one")
        boots.add(boot_id("one"))
    assert len(boots) == 4
    wait_for("the node to answer", lambda: greeting(lab.public, OPEN))


def test_a_volumes_data_outlives_its_server(lab, demo):
    volume = lab.site.volume()
    device = f"/dev/disk/by-id/virtio-{volume[:20]}"
    first = lab.site.server("first", "192.168.42.14", volume=volume)
    lab.site.await_boot(first)
    assert int(on_node("first", f"blockdev --getsize64 {device}").stdout) == 2 << 30
    on_node("first", f"mkfs.ext4 -q {device}; mount {device} /mnt; echo kept >/mnt/note; sync")
    lab.site.delete(demo.nova, f"/servers/{first.id}")
    lab.site.await_volume(volume, "available")

    attachments = f"/servers/{lab.two.id}/os-volume_attachments"
    demo.nova.create(attachments, "volumeAttachment", volumeId=volume)
    lab.site.await_volume(volume, "in-use")
    settle()
    assert on_node("two", f"mount {device} /mnt; cat /mnt/note; umount /mnt").stdout == "kept\n"

    demo.nova.delete(f"{attachments}/{volume}")
    lab.site.await_volume(volume, "available")
    wait_for("the disk to go", lambda: on_node("two", f"ls {device}", check=False).returncode)


@pytest.mark.soak
def test_a_server_is_resized_and_rebuilt_and_its_volume_grows(lab, demo):
    volume = lab.site.volume()
    device = f"/dev/disk/by-id/virtio-{volume[:20]}"
    server = lab.site.server("refit", "192.168.42.15", volume=volume)
    lab.site.await_boot(server)
    on_node("refit", f"mkfs.ext4 -q {device}; mount {device} /mnt; touch /mnt/kept /root/old; sync")

    demo.cinder.post(f"/volumes/{volume}/action", {"os-extend": {"new_size": 3}})
    size = f"blockdev --getsize64 {device}"
    wait_for("the disk to grow", lambda: int(on_node("refit", size).stdout) == 3 << 30)

    boot, flavors = boot_id("refit"), demo.nova.get("/flavors")["flavors"]
    (larger,) = (flavor["id"] for flavor in flavors if flavor["name"] == "a2-ram4-disk0")
    demo.act(server.id, "resize", "VERIFY_RESIZE", {"flavorRef": larger})
    demo.act(server.id, "confirmResize", "ACTIVE")
    assert boot_id("refit") != boot
    on_node("refit", "test -e /root/old")

    image = demo.glance.get("/images")["images"][1]["id"]
    user_data = base64.b64encode(b"#cloud-config\nruncmd: [touch /root/new]\n").decode()
    demo.nova.request(
        "POST",
        f"/servers/{server.id}/action",
        json={"rebuild": {"imageRef": image, "user_data": user_data}},
        headers={"OpenStack-API-Version": "compute 2.93"},
    )
    lab.site.await_boot(server)
    on_node("refit", f"mount {device} /mnt; ls /mnt/kept /root/new; test ! -e /root/old")
