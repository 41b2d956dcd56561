#!/usr/bin/env python3
"""Measures how long rke2w takes, and how much memory, to refuse input that is past a limit.

usage: tests/limits.py target/release/rke2w [PART OF A CASE'S NAME]

No case gets as far as a request. It fails if a refusal takes a second of CPU or 200 MB.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

MIB = 1 << 20
BASE = """\
name: demo
provider: openstack
image: Ubuntu 26.04
access: { ssh: [198.51.100.0/24] }
servers: [{ name: server, flavor: small }]
agents:
  - { name: pool, flavor: large }
"""
OBJECT = "apiVersion: v1\nkind: ConfigMap\n"


@dataclass
class Case:
    name: str
    refusal: str
    more: str = ""
    files: dict[str, str] = field(default_factory=dict)
    command: str = "validate"


def lines(template: str, count: int) -> str:
    return "".join(template.format(n=n, before=n - 1) + "\n" for n in range(1, count + 1))


def manifests(name: str, refusal: str, text: str, count: int = 1, values: str = "") -> Case:
    files = {f"m/{n}.yaml": OBJECT + text for n in range(count)}
    return Case(name, refusal, f"manifests: [{{ path: m, values: {values} }}]", files)


def login(name: str, refusal: str, text: str) -> Case:
    return Case(name, refusal, "", {"login": text}, "plan --machines-only --credentials login")


def cases() -> Iterator[Case]:
    bomb = "x-0: &a0 a\n" + lines("x-{n}: &a{n} [*a{before}, *a{before}]", 60)
    pools = lines("  - {{ name: p{n}, flavor: large }}", 199)
    dense = "[" + "a," * 45_000 + "]"
    yield Case("file size", "larger than 1 MiB", "#" * 50 * MIB)
    yield Case("a file with no end", "larger than 8 MiB", "manifests: /dev/zero")
    yield Case("nesting", "nested more than", "x-a:\n" + "- " * 400_000)
    yield Case("nesting in brackets", "limit exceeded|nested more than", "x-a: " + "[" * 900_000)
    yield Case("aliases", "aliases expand", bomb)
    yield Case("values", "keys and values", "x-a: [" + "a," * 500_000 + "]")
    yield Case("nodes", "Kubernetes supports", pools.replace("large", "large, count: 5000"))
    public = "network: { public: outside, pod_cidr: 10.128.0.0/9 }"
    crowd = pools.replace("large", "large, count: 24") + public
    yield Case("nodes on a public network", "names every machine", crowd)
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g {n}"
    keys = "ssh: { authorized_keys: [" + "a," * 30 + "] }"
    yield Case("SSH keys", "more than 1000 keys", keys, {"a": lines(key, 2_000)})
    yield Case("pools", "more than 200 pools", "  - {}\n" * 45_000)
    yield Case("inherited settings", "copies of", f"{pools}kubelet_config: {{ a: {dense} }}")
    yield Case("unknown keys", "more", lines("unknown{n}: a", 24_000))
    yield Case("long unknown keys", "more", lines("k" * 1000 + "{n}: a", 1_000))
    yield Case("mistakes on one line", "more", "allow_hosts: [" + "a/b," * 45_000 + "]")
    deep = ("{ " + "k" * 1000 + ": ") * 120 + "[" + "no," * 45_000 + "]" + "}" * 120
    yield Case("mistakes under long keys", "more", f"cilium_values: {deep}")
    again = "rke2_config_files: [" + "a," * 45_000 + "]"
    yield Case("one file named again", "cluster names exceed", again, {"a": "#" * (MIB - 1)})
    yield manifests("a manifest's size", "larger than 8 MiB", "#" * 50 * MIB)
    yield manifests("a manifest's values", "keys and values", "a: [" + "a," * 4_000_000 + "]")
    yield manifests("a manifest in brackets", "keys and values", "---\n[" + "a," * 4_000_000 + "]")
    yield manifests("a manifest's aliases", "aliases expand", bomb)
    yield manifests("manifests", "exceed 1000 files", "", 5_000)
    yield manifests("the manifests' size", "or 32 MiB", f"a: {dense}", 400)
    large = "{ V: " + "v" * 900_000 + " }"
    yield manifests("a filled manifest", "exceeds 16 MiB", "a: '" + "${V}" * 10_000 + "'", 1, large)
    yield manifests("filled manifests", "or 32 MiB", "a: '" + "${V}" * 10 + "'", 1_000, large)
    yield login("a login's size", "larger than 1 MiB", "#" * 50 * MIB)
    yield login("clouds.yaml's aliases", "aliases expand", "clouds:\n" + bomb)
    yield login("clouds.yaml's nesting", "nested more than", "clouds:\n" + "- " * 400_000)
    yield login(
        "an RC file's variables", "expand to", f"A={'a' * 60_000}\n" + lines("B{n}=$A", 90_000)
    )


def measure(binary: Path, case: Case, cache: str) -> tuple[float, float, bool]:
    """Seconds of CPU, megabytes at the peak, and whether it was refused for the right cause."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"cluster.yaml": BASE + case.more, **case.files}.items():
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        # A child of this process would count its memory too.
        timed = [
            "/usr/bin/time",
            "--format",
            "%U %S %M",
            "prlimit",
            "--cpu=60",
            "--data=2000000000",
        ]
        run = subprocess.run(
            [*timed, binary, *case.command.split()],
            cwd=folder,
            env={"HOME": folder, "XDG_CACHE_HOME": cache, "PATH": "/usr/bin"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    user, system, kib = map(float, run.stderr.splitlines()[-1].split())
    is_refused = run.returncode == 1 and any(it in run.stderr for it in case.refusal.split("|"))
    return user + system, kib * 1024 / 1e6, is_refused


def main(binary: str, chosen: str = "") -> int:
    path, failures = Path(binary).resolve(), 0
    with tempfile.TemporaryDirectory() as cache:
        # The first run compiles the provider.
        measure(path, Case("", ""), cache)
        for case in (case for case in cases() if chosen in case.name):
            seconds, megabytes, is_refused = measure(path, case, cache)
            is_within = seconds < 1 and megabytes < 200
            failures += not (is_refused and is_within)
            verdict = "NOT REFUSED" if not is_refused else "ok" if is_within else "TOO COSTLY"
            print(f"{case.name:28}{seconds:6.2f} s{megabytes:6.0f} MB  {verdict}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
