#!/usr/bin/env python3
"""Takes a throwaway copy of your cluster through its life, on your cloud and at your cost.

It needs rke2w and kubectl on the PATH, and a login that asks for no password.
docs/development/live.md has more.
"""

import argparse
import contextlib
import json
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

HOURS_A_MONTH = 730
SECONDS_FOR_RUNNING_STEPS = 60
TRIES_TO_DESTROY = 3
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Failure(Exception):
    pass


def say(text: str) -> None:
    # The clean-up must outlive the terminal.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise Failure(f"expected {what}")


def run(*command: str) -> str:
    """Runs a command in a session of its own, which the terminal's Ctrl-C does not reach."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate()
        except Failure:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=SECONDS_FOR_RUNNING_STEPS)
            process.kill()
            raise
    if process.returncode:
        raise Failure(f"`{shlex.join(command)}` exited with {process.returncode}")
    return output


class Trial:
    def __init__(self, original: Path, options: list[str]) -> None:
        self.name = f"trial-{secrets.token_hex(4)}"
        # The copy sits beside the original, so that its relative paths lead to the same files.
        self.file = original.resolve().with_name(f"{self.name}.yaml")
        self.options = ["--file", str(self.file), *options]
        text, names = re.subn(
            r"(?m)^name:.*$", f"name: {self.name}", original.read_text(encoding="utf-8-sig")
        )
        expect(names == 1, f"one line in {original} that begins with `name:`")
        self.file.write_text(text, encoding="utf-8")

    def rke2w(self, *arguments: str) -> Any:
        return json.loads(run("rke2w", *arguments, "--json", *self.options))

    def kubectl(self, *arguments: str) -> str:
        kubeconfig = self.file.with_suffix(".rke2.yaml")
        return run("kubectl", f"--kubeconfig={kubeconfig}", "--request-timeout=60s", *arguments)

    def change(self, *command: str) -> None:
        say(f"\n== {shlex.join(command)}")
        self.rke2w(*command, "--yes", "--unprotect")
        plan = self.rke2w("plan")
        expect(plan["steps"] == [], "nothing more to do")
        self.kubectl("wait", "--for=condition=Ready", "--timeout=5m", "nodes", "--all")
        nodes = {f"node/{node['name']}" for node in plan["nodes"]}
        expect(self.listed("nodes") == nodes, f"exactly {sorted(nodes)}")

    def listed(self, kind: str) -> set[str]:
        return set(self.kubectl("get", kind, "--output=name").split())

    def machines(self) -> dict[str, str]:
        return {node["name"]: node["machine_id"] for node in self.rke2w("output")["nodes"]}

    def live(self) -> None:
        self.change("apply")
        self.kubectl("create", "configmap", "before")
        say("\n== snapshot save")
        snapshot = self.rke2w("snapshot", "save")["name"]
        self.kubectl("create", "configmap", "after")

        self.change("rotate", "token")
        self.change("restore", snapshot)
        kept = self.listed("configmaps") & {"configmap/before", "configmap/after"}
        expect(kept == {"configmap/before"}, "just what was there at the snapshot")

        machines = self.machines()
        node = min(machines)
        self.change("replace", node)
        # An agent's replacement may have another number.
        now = self.machines()
        gone = [name for name, _ in machines.items() - now.items()]
        expect(gone == [node] and len(now) == len(machines), f"a new machine for {node} alone")
        self.rke2w("status")

    def clean_up(self) -> bool:
        """`destroy` succeeds only once a listing has shown that nothing is left."""
        command = ["destroy", "--yes", "--unprotect", "--delete-volumes", "--delete-snapshots"]
        for _ in range(TRIES_TO_DESTROY):
            say("\n== destroy")
            try:
                warnings = self.rke2w(*command)["warnings"]
            except Failure as failure:
                say(str(failure))
                continue
            self.file.unlink()
            but = "".join(f"\n  but: {warning['message']}" for warning in warnings)
            say(f"Nothing is left of {self.name}.{but}")
            return True
        again = shlex.join(["rke2w", *command, *self.options])
        say(f"{self.name} IS NOT GONE, and may be billed. To delete it, run:\n  {again}")
        return False


def bill(plan: Any) -> str:
    cost = plan["cost"]
    lines = [f"  {item['quantity']} x {item['name']}" for item in cost["items"]]
    if cost["monthly"] is None:
        return "\n".join([*lines, "The provider has no prices for these: the cost is unknown."])
    hourly = f"{cost['monthly'] / HOURS_A_MONTH:.2f} {cost['currency']}"
    bound = "about" if cost["complete"] else "more than"
    return "\n".join([*lines, f"At list prices they cost {bound} {hourly} an hour, without tax."])


def is_agreed(trial: Trial, yes: bool) -> bool:
    plan = trial.rke2w("plan")
    expect(plan["cluster"] == trial.name, f"the copy to be named {trial.name}")
    say(f"This makes the cluster {trial.name} in {plan['region']}, and deletes it:\n{bill(plan)}")
    say("One node is replaced on the way, which a cloud may bill as a further machine.")
    if yes:
        return True
    expect(sys.stdin.isatty(), "a terminal to ask on, or --yes")
    say("Go ahead? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def ignore_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, lambda *_: say("Cleaning up, so that nothing stays on your bill."))


def interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    ignore_signals()
    raise Failure("interrupted")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Further options, such as --cloud NAME, go to rke2w.",
        allow_abbrev=False,
    )
    parser.add_argument("file", type=Path, help="your cluster.yaml, which is only read")
    parser.add_argument("--yes", action="store_true", help="accept the cost without asking")
    arguments, options = parser.parse_known_args()
    try:
        for program in ("rke2w", "kubectl"):
            expect(shutil.which(program) is not None, f"{program} on the PATH")
        trial = Trial(arguments.file, options)
    except (Failure, OSError, UnicodeError) as failure:
        parser.error(str(failure))

    for number in SIGNALS:
        signal.signal(number, interrupt)
    has_begun = has_passed = is_clean = False
    start = time.monotonic()
    try:
        if has_begun := is_agreed(trial, arguments.yes):
            trial.live()
            has_passed = True
    except Failure as failure:
        say(f"\nFAILED: {failure}")
    finally:
        ignore_signals()
        if has_begun:
            is_clean = trial.clean_up()
        else:
            trial.file.unlink()
            say("Nothing was made.")
    if not (has_passed and is_clean):
        return 1
    say(f"Passed in {time.monotonic() - start:.0f} s.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
