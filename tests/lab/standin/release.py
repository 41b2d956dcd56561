"""Packs the stand-in `rke2` as an RKE2 release: its archives and their checksum file."""

import argparse
import gzip
import hashlib
import io
import os
import re
import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHIVE = "rke2.linux-amd64.tar.gz"
IMAGES = [f"rke2-images-{part}.linux-amd64.tar.zst" for part in ("core", "cilium")]
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def contents(version: str) -> dict[str, bytes]:
    """The archive's files, by their path under the install prefix."""
    files = {"share/rke2/standin/VERSION": version.encode()}
    for script in ("rke2", "rke2-killall.sh", "rke2-uninstall.sh"):
        files[f"bin/{script}"] = (HERE / "bundle" / script).read_bytes()
    unit = (HERE / "bundle/rke2.service.in").read_text()
    for role, other in (("server", "agent"), ("agent", "server")):
        stem = f"lib/systemd/system/rke2-{role}"
        files[f"{stem}.service"] = unit.replace("@ROLE@", role).replace("@OTHER@", other).encode()
        files[f"{stem}.env"] = b"HOME=/root\n"
    for file in (HERE / "rke2_standin").rglob("*.*"):
        if file.parent.name != "__pycache__":
            files[f"share/rke2/standin/{file.relative_to(HERE)}"] = file.read_bytes()
    return files


def pack(files: dict[str, bytes]) -> bytes:
    """No time or owner goes in, so the same files have the same checksum."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            entry.mode = 0o755 if name.startswith("bin/") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", required=True, help="such as v1.37.1+rke2r1")
    parser.add_argument(
        "--tools",
        required=True,
        type=Path,
        help="the folder that nodes get as /opt/rke2-standin/bin, or its parent; only checked",
    )
    parser.add_argument("--out", required=True, type=Path, help="the folder to write to")
    args = parser.parse_args()
    if not re.fullmatch(r"v\d+\.\d+\.\d+\+rke2r\d+", args.version):
        parser.error(f"{args.version} is not a version such as v1.37.1+rke2r1")
    for program in PROGRAMS:
        if not any(os.access(args.tools / bin_ / program, os.X_OK) for bin_ in ("", "bin")):
            parser.error(f"{args.tools} has no {program}: run `tests/lab/kube install`")

    # Nothing imports images here, so those archives only need a checksum.
    assets = {name: f"A stand-in for {name}\n".encode() for name in IMAGES}
    assets[ARCHIVE] = pack(contents(args.version))
    args.out.mkdir(parents=True, exist_ok=True)
    for name, data in assets.items():
        (args.out / name).write_bytes(data)
    sums = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in assets.items())
    (args.out / "sha256sum-amd64.txt").write_text("".join(sums))


if __name__ == "__main__":
    main()
