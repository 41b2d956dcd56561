import pytest

from cluster import Cluster
from harness import Project, settle


@pytest.fixture(scope="session")
def demo():
    return Project("demo")


@pytest.fixture
def cluster(tmp_path, demo):
    """The Infomaniak example, not yet applied. Destroying it at the end must leave nothing."""
    before = demo.inventory()
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.destroy()
    settle()
    assert demo.inventory() == before
