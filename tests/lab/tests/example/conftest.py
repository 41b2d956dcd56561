import pytest

from helpers.cluster import Cluster
from helpers.manifests import Manifests


@pytest.fixture(scope="package")
def before(demo):
    return demo.inventory()


@pytest.fixture(scope="package")
def built(before, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("demo"))
    try:
        cluster.apply()
        yield cluster
    finally:
        cluster.destroy("--delete-snapshots")


@pytest.fixture(scope="package")
def manifests(built):
    return Manifests(built)
