"""Each test runs `apply --machines-only` and `destroy` through a proxy that fails requests."""

import random
import time
from collections.abc import Callable

import pytest

from helpers.census import assert_one_cluster, wiring
from helpers.cluster import Cluster, disposable
from helpers.faulty_proxy import LAG_SECONDS, Chooser, Fault, FaultyProxy, each_change_once, seeded
from helpers.harness import Project

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("no_nodes")]

Ordeal = Callable[[Chooser, int], FaultyProxy]
CALM_WIRING: list[str] = []


@pytest.fixture
def ordeal(
    cluster: Cluster, demo: Project, tmp_path_factory: pytest.TempPathFactory, report: Callable
) -> Ordeal:
    if not CALM_WIRING:
        with disposable(tmp_path_factory.mktemp("calm"), demo) as calm:
            calm.apply("--machines-only")
            CALM_WIRING.extend(wiring(demo))

    def undergo(choose: Chooser, seed: int) -> FaultyProxy:
        before, proxy, lot = demo.inventory(), FaultyProxy(choose), random.Random(seed)
        start = time.monotonic()
        with proxy.serving() as variables:
            with cluster.variables(variables):
                proxy.expire_token_in(lot.randint(40, 90))
                cluster.apply("--machines-only")
            assert_one_cluster(demo, before, nodes=4)
            assert wiring(demo) == CALM_WIRING
            assert cluster.plan("--machines-only")["steps"] == []

            time.sleep(LAG_SECONDS)
            with cluster.variables(variables):
                proxy.expire_token_in(lot.randint(30, 50))
                cluster.destroy("--delete-snapshots")
        assert demo.inventory() == before
        assert len(proxy.expired) == 2
        seconds, failed = time.monotonic() - start, len(proxy.faults)
        report(f"{failed} of {proxy.calls} requests failed, in {seconds:.0f} s: {proxy.tally()}")
        return proxy

    return undergo


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_every_fifth_request_fails(ordeal: Ordeal, seed: int) -> None:
    proxy = ordeal(seeded(seed, share=0.2), seed)
    assert len(proxy.faults) > 0.15 * proxy.calls
    assert {fault for fault, _ in proxy.faults} >= set(Fault) - {Fault.HANG}
    assert proxy.tally()["a later page"]


def test_each_change_loses_its_reply_and_one_hangs(ordeal: Ordeal) -> None:
    proxy = ordeal(each_change_once(hang="/servers demo-server-2"), 0)
    tally = proxy.tally()
    assert tally[Fault.HANG.value] == 1
    assert tally["a listing that lacks something new"]
    assert tally["a listing with something deleted"]
