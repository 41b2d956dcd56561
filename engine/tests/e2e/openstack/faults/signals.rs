//! Ctrl-C, and readers that go away.

use std::fs::{self, File};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rke2w_testkit::doubles::openstack::Fault;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::assert_exactly_one_cluster;
use crate::harness::{Outcome, User, scene};

const APPLY: &str = "apply --machines-only --yes";
const DESTROY: &str = "destroy --machines-only --yes";
const ACKNOWLEDGED: &str = "Stopping in a few seconds";

struct Running {
    arguments: &'static str,
    child: Child,
    stderr: NamedTempFile,
}

impl Running {
    fn start(user: &User, arguments: &'static str, stdin: impl Into<Stdio>) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let mut command = user.command(arguments);
        command.stdin(stdin).stdout(Stdio::null()).stderr(File::create(&stderr).unwrap());
        Self { arguments, child: command.spawn().unwrap(), stderr }
    }

    fn told(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    fn wait_for(&mut self, condition: impl Fn(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_mins(10);
        while !condition(self) {
            assert!(Instant::now() < deadline, "it hangs:\n{}", self.told());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    fn once_it_says(mut self, words: &str) -> Self {
        self.wait_for(|it| it.told().contains(words) || it.has_ended());
        assert!(!self.has_ended(), "it has ended:\n{}", self.told());
        self
    }

    fn send(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    #[track_caller]
    fn end(mut self) -> Outcome {
        self.wait_for(Self::has_ended);
        let code = self.child.wait().unwrap().code();
        Outcome { arguments: self.arguments.into(), code, stdout: String::new(), stderr: self.told() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
    }
}

#[test]
fn the_first_ends_each_wait_and_starts_no_other_step() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    let interrupt = |command, (method, path), signal| {
        cloud.inject(Fault::refuse(method, path, 429).always());
        let running = Running::start(&user, command, Stdio::null()).once_it_says("answered 429");
        let outcome = running.send(signal).end().fails().says(ACKNOWLEDGED).never_says("gave up");
        outcome.says("error: interrupted").says("run the same command again");
        cloud.heal();
        let made = api.inventory().since(&before);
        ["subnets", "routers", "servers"].map(|kind| made[kind].len())
    };

    assert_eq!(interrupt(APPLY, ("POST", "/networks"), Signal::INT), [0, 0, 0]);
    user.apply().succeeds();
    assert_exactly_one_cluster(&api.inventory().since(&before));

    let [subnets, _, servers] = interrupt(DESTROY, ("DELETE", "/servers/"), Signal::TERM);
    assert_eq!((subnets, servers), (1, 2));
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn the_second_exits_with_a_step_still_running() {
    let (cloud, api, user) = scene();
    let before = api.inventory();
    // The request may have taken effect, so the first signal lets the cloud's listing catch up.
    cloud.inject(Fault::refuse("POST", "/networks", 504).always());

    let running = Running::start(&user, APPLY, Stdio::null()).once_it_says("answered 504");
    let outcome = running.send(Signal::INT).once_it_says(ACKNOWLEDGED).send(Signal::INT).end();
    outcome.fails().says("Run the same command again").never_says("gave up");
    user.destroy().succeeds();
    api.inventory().assert_same_as(&before);
}

#[test]
fn one_is_enough_at_a_prompt_and_while_only_looking() {
    let (cloud, _, user) = scene();
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let asking = Running::start(&user, "apply --machines-only", terminal).once_it_says("[y/N]");
    asking.send(Signal::INT).end().fails().says("nothing was changed");

    cloud.inject(Fault::refuse("GET", "/flavors", 500).always());
    let looking = Running::start(&user, "apply --machines-only --yes -v", Stdio::null()).once_it_says(": 500 ");
    looking.send(Signal::INT).end().fails().says("error: interrupted").never_says(ACKNOWLEDGED).never_says("gave up");
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn closed_pipes_change_nothing_of_the_outcome() {
    let (_cloud, api, user) = scene();
    let before = api.inventory();
    let unheard = |arguments| {
        let closed = || std::io::pipe().unwrap().1;
        user.command(arguments).stdout(closed()).stderr(closed()).status().unwrap().code()
    };

    for arguments in ["--help", "schema", "completions bash", "plan --offline", "apply --machines-only --yes -v"] {
        assert_eq!(unheard(arguments), Some(0), "{arguments}");
    }
    assert_exactly_one_cluster(&api.inventory().since(&before));
    for arguments in ["--no-such-flag", "validate --json -f missing.yaml"] {
        assert_eq!(unheard(arguments), Some(1), "{arguments}");
    }
    assert_eq!(unheard(DESTROY), Some(0));
    api.inventory().assert_same_as(&before);
}
