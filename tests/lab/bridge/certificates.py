"""The lab's certificate authority, which every node trusts."""

from collections.abc import Iterable
from pathlib import Path

from bridge.commands import run

NEW_CERTIFICATE = (
    *("openssl", "req", "-x509", "-days", 365, "-noenc"),
    *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
)


def make_authority(state: Path) -> str:
    """Returns the authority's certificate."""
    run(
        *(*NEW_CERTIFICATE, "-subj", "/CN=rke2w lab", "-addext", "keyUsage=critical,keyCertSign"),
        *("-keyout", state / "ca.key", "-out", state / "ca.crt"),
    )
    return (state / "ca.crt").read_text()


def issue_certificate(state: Path, name: str, hosts: Iterable[str]) -> tuple[Path, Path]:
    """Returns the files of a server's certificate and of its key."""
    certificate, key = state / f"{name}.crt", state / f"{name}.key"
    run(
        *(*NEW_CERTIFICATE, "-subj", f"/CN={name}", "-keyout", key, "-out", certificate),
        *("-CA", state / "ca.crt", "-CAkey", state / "ca.key"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-addext", "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts)),
    )
    return certificate, key
