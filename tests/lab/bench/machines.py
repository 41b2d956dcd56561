"""Times the same machines with rke2w, with OpenTofu, and with the fewest possible requests."""

import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Row, Run, run
from bench.project import Project, counting_requests, no_nodes, requests_so_far
from bench.user import SERVERS, User

HERE = Path(__file__).parent
CREATE, PLAN, DESTROY = JOBS = ("create", "nothing to do", "destroy")
FLOOR, TOFU, RKE2W = CONTENDERS = ("floor", "OpenTofu", "rke2w")
PLANS = 3

# A tool under test: it takes the name of a job and runs it.
Contender = Callable[[str], Run]


@dataclass(frozen=True)
class Cost:
    seconds: float
    requests: int


# The measurements, by tool, job and number of nodes.
Costs = dict[tuple[str, str, int], Cost]


def floor(folder: Path, nodes: int) -> Contender:
    phases = {CREATE: "create", PLAN: "observe", DESTROY: "destroy"}
    agents = str(nodes - SERVERS)
    return lambda job: run([sys.executable, HERE / "floor.py", phases[job], agents], folder)


def tofu(tools: Path, folder: Path, nodes: int) -> Contender:
    plugins = folder / "plugins/bench.invalid/local"
    plugins.mkdir(parents=True)
    shutil.copytree(next(tools.glob("plugins/*/*/openstack")), plugins / "openstack")
    shutil.copy(HERE / "main.tf", folder)
    # OpenTofu logs in with the `OS_*` variables only if it has no clouds.yaml.
    program: list[str | Path] = ["env", "-u", "OS_CLIENT_CONFIG_FILE", tools / "bin/tofu"]
    run([*program, "init", "-plugin-dir=plugins"], folder)
    verbs = {
        CREATE: ["apply", "-auto-approve"],
        PLAN: ["plan", "-detailed-exitcode"],
        DESTROY: ["destroy", "-auto-approve"],
    }
    return lambda job: run([*program, *verbs[job], f"-var=agents={nodes - SERVERS}"], folder)


def rke2w(user: User) -> Contender:
    user.rke2w("plan --offline")
    verbs = {CREATE: "apply --yes", PLAN: "plan --detailed-exitcode", DESTROY: "destroy --yes"}
    return lambda job: user.rke2w(f"{verbs[job]} --machines-only")


def cost(contender: Contender, job: str, times: int = 1) -> Cost:
    before = requests_so_far()
    seconds = statistics.median(contender(job).seconds for _ in range(times))
    return Cost(seconds, -((before - requests_so_far()) // times))


def measure(program: Path, tools: Path, scratch: Path, sizes: list[int]) -> Costs:
    project, costs = Project(), Costs()
    with no_nodes(), counting_requests():
        for nodes in sizes:
            # Deleted rows stay in the lab's databases, so going last is no advantage.
            contenders = {
                FLOOR: floor(scratch, nodes),
                TOFU: tofu(tools, scratch / f"tofu-{nodes}", nodes),
                RKE2W: rke2w(User(program, scratch / f"machines-{nodes}", nodes)),
            }
            for name, contender in contenders.items():
                costs[name, CREATE, nodes] = cost(contender, CREATE)
                project.check_built(nodes)
                costs[name, PLAN, nodes] = cost(contender, PLAN, PLANS)
                costs[name, DESTROY, nodes] = cost(contender, DESTROY)
                project.check_emptied()
                print(name, nodes, *(costs[name, job, nodes] for job in JOBS), file=sys.stderr)
    return costs


def rows(costs: Costs, sizes: list[int]) -> Iterator[Row]:
    nodes = max(sizes)
    for job in (CREATE, DESTROY):
        least, theirs, ours = (costs[name, job, nodes] for name in CONTENDERS)
        yield Row(
            f"{job.capitalize()} {nodes} machines",
            "1.25 times the floor; half of OpenTofu's requests",
            f"{ours.seconds:.0f} s: {ours.seconds / least.seconds:.2f} times the floor, "
            f"{theirs.seconds / ours.seconds:.1f} times faster than OpenTofu; "
            f"{ours.requests} requests against {theirs.requests}",
            ours.seconds <= 1.25 * least.seconds and 2 * ours.requests <= theirs.requests,
        )
    theirs, ours = costs[TOFU, PLAN, nodes], costs[RKE2W, PLAN, nodes]
    requests = sorted({costs[RKE2W, PLAN, size].requests for size in sizes})
    yield Row(
        f"A plan with nothing to do, {nodes} machines",
        "8 times faster than OpenTofu; 20 requests at any size",
        f"{ours.seconds:.2f} s: {theirs.seconds / ours.seconds:.1f} times faster; "
        f"{' or '.join(map(str, requests))} requests",
        8 * ours.seconds <= theirs.seconds and len(requests) == 1 and requests[0] <= 20,
    )


def details(costs: Costs, sizes: list[int]) -> Iterator[str]:
    yield f"| Nodes | Job | {' | '.join(CONTENDERS)} |"
    yield "|---|---|---|---|---|"
    for nodes in sizes:
        for job in JOBS:
            each = (costs[name, job, nodes] for name in CONTENDERS)
            cells = " | ".join(f"{it.seconds:.1f} s ({it.requests})" for it in each)
            yield f"| {nodes} | {job} | {cells} |"
