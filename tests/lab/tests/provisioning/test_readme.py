"""The README's first screen, as a new user types it."""

import os
import pty
import re
import shutil

import pytest

from bridge.network import CLIENT
from helpers.cluster import APPLY_SECONDS
from helpers.harness import CHECKOUT, run, settle

pytestmark = [pytest.mark.soak, pytest.mark.real]

FIXTURE_URL = "http://127.0.0.1:25000/v3"


def test_from_an_empty_home_folder_with_the_two_region_login(demo, tmp_path):
    install, use = re.findall(r"(?s)```sh\n(.*?)```", (CHECKOUT / "README.md").read_text())[:2]
    commands = [line for line in (install + use).splitlines() if not line.startswith("cargo ")]
    home, folder = tmp_path / "home", tmp_path / "folder"
    login = home / ".config/openstack/clouds.yaml"
    login.parent.mkdir(parents=True)
    folder.mkdir()
    shutil.copy(CHECKOUT / "plugins/openstack/fixtures/infomaniak-clouds.yaml", login)
    login.write_text(login.read_text().replace(FIXTURE_URL, os.environ["OS_AUTH_URL"]))
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}

    before, printed = demo.inventory(), ""
    keyboard, terminal = pty.openpty()
    try:
        for command in commands:
            if command in ("rke2w apply", "rke2w destroy"):
                os.write(keyboard, b"y\n")
            typed = command.replace("ADDRESS", str(CLIENT))
            options = {"cwd": folder, "env": environment, "stdin": terminal}
            printed += run("bash", "-c", typed, timeout=APPLY_SECONDS, **options).stdout
    finally:
        os.close(terminal)
        os.close(keyboard)
        run("rke2w", "destroy", "--yes", "--delete-snapshots", cwd=folder, env=environment)
        settle()
    assert len(re.findall(r"(?m)^demo-\S+ +Ready ", printed)) == 4, printed
    assert "Cluster demo is destroyed." in printed
    assert demo.inventory() == before
