from collections.abc import Callable

import pytest

from helpers.cluster import disposable
from helpers.harness import BRIDGE, Project, run
from helpers.site_builder import Site


@pytest.fixture(scope="session")
def demo():
    return Project("demo")


@pytest.fixture(autouse=True)
def fresh_token(request):
    """Logs in again: a token lasts for an hour, and the long tests together take several."""
    if "demo" in request.fixturenames:
        request.getfixturevalue("demo").log_in()


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("ssh") / "key"
    run("ssh-keygen", "-t", "ed25519", "-N", "", "-C", "test", "-f", path)
    return path


@pytest.fixture
def site(demo, key):
    with Site(demo, key) as site:
        yield site


@pytest.fixture
def cluster(tmp_path, demo):
    with disposable(tmp_path, demo) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared(tmp_path_factory, demo):
    """One cluster for all tests of a file, not yet applied."""
    demo.log_in()
    with disposable(tmp_path_factory.mktemp("shared"), demo) as cluster:
        yield cluster


@pytest.fixture
def small(cluster):
    cluster.shrink()
    return cluster


@pytest.fixture
def no_nodes():
    """Keeps new servers from getting a node, as `lab up --no-nodes` does."""
    (BRIDGE / "no-nodes").touch()
    yield
    (BRIDGE / "no-nodes").unlink()


@pytest.fixture
def report(capsys: pytest.CaptureFixture[str]) -> Callable[[str], None]:
    """Prints a measurement, even if the test passes."""

    def show(line: str) -> None:
        with capsys.disabled():
            print(f"\n    {line}", end=" ", flush=True)

    return show
