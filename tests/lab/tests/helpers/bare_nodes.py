"""Lab nodes that belong to no cloud, driven with the engine's own scripts."""

import json
import shlex
import time
from pathlib import Path

import yaml

from bridge.machine import Equipment
from bridge.web import MIRROR_HOST
from helpers.harness import BRIDGE, CHECKOUT, LAB, on_node, run
from real.releases import Releases

DATA = "/var/lib/rancher/rke2"
CONFIG = "/etc/rancher/rke2/config.yaml.d"
KUBECONFIG = "/etc/rancher/rke2/rke2.yaml"
SCRIPTS = CHECKOUT / "engine/ssh/src/scripts"
FIRST_BOOT_FILES = CHECKOUT / "engine/core/src/render/first_boot/files"
# This must match `engine/ssh/src/command.rs`.
LOADER = 'export LC_ALL=C; IFS= read -rd "" script && eval "$script"'


def can_grow_mounted_ext4():
    """Growing a mounted ext4 needs CAP_SYS_RESOURCE, which a node has only if the host has it."""
    bounds = Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0]
    return bool(int(bounds, 16) >> 24 & 1)


def eventually(probe, seconds=600):
    """Returns the probe's first true result. It polls slowly, as each probe starts processes."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(3)
    return found


def facts(output, name):
    """The rest of each line of a script's output that starts with the word `name`."""
    lines = (line.partition(" ") for line in output.splitlines())
    return [rest for first, _, rest in lines if first == name]


def rows(output, name):
    return [json.loads(fact) for fact in facts(output, name)]


class TaskError(Exception):
    """One of the engine's scripts failed. The message is the script's error output."""


class Node:
    def __init__(self, name, address, role):
        self.name, self.address, self.role = name, address, role

    # The machine

    def control(self, verb, *arguments):
        run(LAB / "node", verb, self.name, *arguments)

    def boot(self, user_data, kubernetes_programs):
        programs = None if Releases.from_environment() else kubernetes_programs
        equipment = Equipment(BRIDGE / "node-files", programs).boot_options()
        self.control("boot", "--user-data", user_data, "--ip", self.address, *equipment)

    def install(self, version):
        """Installs RKE2 as the first boot of rke2w's own machines does."""
        for tool in ("install-rke2", "download"):
            self.put(f"/usr/local/lib/rke2w/{tool}", (FIRST_BOOT_FILES / f"{tool}.sh").read_text())
        self.put("/etc/rke2w/egress.conf", f"RKE2_MIRROR=https://{MIRROR_HOST}/rke2\n")
        self.sh(f"chmod +x /usr/local/lib/rke2w/*; /usr/local/lib/rke2w/install-rke2 {version}")
        self.put("/var/lib/rke2w/prepared", "")

    def wipe(self):
        """Removes the cluster from the node. The images stay, as pulling them is slow."""
        self.sh(
            f"""systemctl disable rke2-server rke2-agent
            rke2-killall.sh
            rm -rf /etc/rancher {DATA}/{{bin,server,force-restart}}
            [[ ! -d {DATA}/agent ]] ||
              find {DATA}/agent -mindepth 1 -maxdepth 1 ! -name containerd -exec rm -rf {{}} +"""
        )

    def sh(self, script, **options):
        return on_node(self.name, script, **options).stdout.strip()

    def refusal(self, command):
        """Runs a command that must fail, and returns what it printed."""
        return self.sh(f"! {command} 2>&1")

    def put(self, path, text):
        folder = Path(path).parent
        self.sh(f"mkdir -p {folder}; cat >{folder}/.new; mv {folder}/.new {path}", input=text)

    def configure(self, drop_in, settings):
        self.put(f"{CONFIG}/{drop_in}.yaml", yaml.safe_dump(settings))

    def journal(self):
        return self.sh(f"journalctl --unit rke2-{self.role} --output cat")

    def has_address(self, address):
        return bool(self.sh(f"ip -4 address show to {address}/32"))

    # The engine's scripts

    def run_script(self, text, *arguments, stdin=""):
        for library in ("prelude.sh", "detach.sh", "etcd.sh"):
            text = text.replace(f". {library}\n", (SCRIPTS / "tasks" / library).read_text(), 1)
        command = ("sudo", "-n", "bash", "-c", LOADER, "rke2w", *arguments)
        return run(LAB / "node", "exec", self.name, *command, input=f"{text}\0{stdin}", check=False)

    def script(self, name, *arguments, stdin=""):
        done = self.run_script((SCRIPTS / f"{name}.sh").read_text(), *arguments, stdin=stdin)
        if done.returncode:
            raise TaskError(done.stderr)
        return done.stdout.strip()

    def attempt(self, task, *arguments, stdin=""):
        """One call of a task, with the arguments that engine/ssh/src/tasks.rs gives it."""
        answer = self.script(f"tasks/{task}", *arguments, stdin=stdin)
        print(self.name, task, answer)
        return answer

    def perform(self, task, *arguments, stdin=""):
        """Runs a task to its end twice, as the engine may ask again for a finished task."""
        for _ in range(2):
            eventually(lambda: self.attempt(task, *arguments, stdin=stdin) == "done")

    def waits(self, for_what, task, *arguments):
        """Returns the task's answer once the task says that it waits for the given reason."""

        def answer_if_waiting():
            answer = self.attempt(task, *arguments)
            assert answer != "done"
            return any(for_what in fact for fact in facts(answer, "waiting")) and answer

        return eventually(answer_if_waiting, 120)

    def inspect(self, fact):
        return facts(self.script("inspect"), fact)

    def begin_start(self):
        """Starts or restarts RKE2, as the engine does after a push."""
        self.perform("mark-needs-restart", f"restart-{time.time_ns()}")
        self.script("start", self.role)

    def await_active(self):
        eventually(lambda: self.inspect("unit") == ["active"])

    def start(self):
        self.begin_start()
        self.await_active()

    def await_rejection(self, text):
        """Waits until `inspect` quotes a line of RKE2's journal that has this text."""
        eventually(lambda: text in self.inspect("unit")[0], 300)

    # Kubernetes and etcd, from a server

    def kubectl(self, arguments, **options):
        flags = f"--kubeconfig {KUBECONFIG} --request-timeout 30s --namespace kube-system"
        return self.sh(f"{DATA}/bin/kubectl {flags} {arguments}", **options)

    def get(self, what):
        """Returns the object, or an empty one if it does not exist. Waits for the API to answer."""

        def answer():
            text = self.kubectl(f"get {what} --ignore-not-found -o json && echo .", check=False)
            return text.endswith(".") and text

        return json.loads(eventually(answer, 180).removesuffix(".") or "{}")

    def sees(self, node, condition, status="True"):
        def holds():
            conditions = self.get(f"node {node.name}").get("status", {}).get("conditions", [])
            return (condition, status) in ((it["type"], it["status"]) for it in conditions)

        eventually(holds)

    def try_etcdctl(self, arguments):
        text = '. prelude.sh\n. etcd.sh\npatience=60 etcdctl "$@"'
        return self.run_script(text, *shlex.split(arguments))

    def etcdctl(self, arguments):
        def success():
            done = self.try_etcdctl(arguments)
            return done.returncode == 0 and done

        return eventually(success, 120).stdout

    def members(self):
        return json.loads(self.etcdctl("member list --write-out json"))["members"]

    def voters(self):
        """Returns the node names of etcd's voting members."""
        names = (member["name"] for member in self.members() if not member.get("isLearner"))
        return sorted(name.rpartition("-")[0] for name in names)

    def container_process(self, name):
        """The process ID of one of the static pods' containers."""
        crictl = f"CRI_CONFIG_FILE={DATA}/agent/etc/crictl.yaml {DATA}/bin/crictl"
        container = self.sh(f"{crictl} ps --quiet --state running --name '^{name}$'")
        template = "--output go-template --template '{{.info.pid}}'"
        return int(self.sh(f"{crictl} inspect {template} {container}"))

    def ca_hash(self):
        return self.sh(f"sha256sum {DATA}/server/tls/server-ca.crt").split()[0]
