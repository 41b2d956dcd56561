"""The package sources, with stand-ins for NVIDIA's driver and container toolkit."""

import shutil
import tempfile
from pathlib import Path

from bridge.commands import run

# A node has this file if its flavor has a GPU.
GPU_MARK = "etc/lab-gpu"
LOADED = "/run/nvidia-standin"
TOOLKIT_VERSIONS = ("1.17.8-1", "1.18.0-1")

NVIDIA_SMI = f"""#!/bin/sh
[ -e {LOADED} ] || {{ echo 'NVIDIA-SMI has failed: the driver is not loaded'; exit 9; }}
[ -e /{GPU_MARK} ] || {{ echo 'No devices were found'; exit 6; }}
echo 'GPU 0: stand-in'
"""
DRIVERS = {
    # The `!` makes tmpfiles act only at boot, so the driver is loaded by the next reboot.
    "nvidia-driver-580": {
        "usr/bin/nvidia-smi": NVIDIA_SMI,
        "usr/lib/tmpfiles.d/nvidia-standin.conf": f"f! {LOADED}\n",
    },
    # This driver is too old for the card: it installs, but never loads.
    "nvidia-driver-390": {"usr/bin/nvidia-smi": NVIDIA_SMI},
    "nvidia-driver-470": {
        "DEBIAN/postinst": "#!/bin/sh\necho 'the kernel module did not build' >&2\nexit 10\n"
    },
}


def write_distribution(site: Path, offered: Path) -> None:
    shutil.copytree(offered, site)
    for name, files in DRIVERS.items():
        _build(site, name, f"{name.rpartition('-')[2]}.1-1", files)
    _index(site)


def write_nvidia(site: Path) -> None:
    """As in NVIDIA's repository, the toolkit needs its base in exactly its own version."""
    folder, toolkit = site / "stable/deb/amd64", "nvidia-container-toolkit"
    folder.mkdir(parents=True)
    for version in TOOLKIT_VERSIONS:
        runtime = {"usr/bin/nvidia-container-runtime": f"#!/bin/sh\necho stand-in {version}\n"}
        _build(folder, f"{toolkit}-base", version, runtime)
        _build(folder, toolkit, version, {}, f"Depends: {toolkit}-base (= {version})\n")
    _index(folder)
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--passphrase", "")
        try:
            run(*gpg, "--quick-generate-key", "rke2w lab", "ed25519", "sign", "never")
            run(*gpg, "--armor", "--output", site / "gpgkey", "--export")
            run(*gpg, "--output", folder / "InRelease", "--clearsign", folder / "Release")
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def _build(folder: Path, name: str, version: str, files: dict[str, str], fields: str = "") -> None:
    control = (
        f"Package: {name}\nVersion: {version}\nArchitecture: all\n{fields}"
        "Maintainer: rke2w lab\nDescription: A stand-in\n"
    )
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        for path, text in (files | {"DEBIAN/control": control}).items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(text)
            (tree / path).chmod(0o755 if text.startswith("#!") else 0o644)
        run("dpkg-deb", "--build", tree, folder)


def _index(folder: Path) -> None:
    for verb, file in (("packages", "Packages"), ("release", "Release")):
        (folder / file).unlink(missing_ok=True)
        (folder / file).write_text(run("env", "-C", folder, "apt-ftparchive", verb, ".") + "\n")
