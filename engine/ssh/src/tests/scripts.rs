//! Runs some of a node's scripts in a temporary folder, with shell functions in the place of the commands
//! that need root. The lab runs all of them on real machines.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

const PUSH: &str = include_str!("../scripts/push.sh");
const DETACH: &str = include_str!("../scripts/tasks/detach.sh");
const SAVE_SNAPSHOT: &str = include_str!("../scripts/tasks/save-snapshot.sh");
const PREPARE: &str = include_str!("../../../core/src/render/first_boot/files/prepare.sh");
const MOUNT_KUBELET: &str = include_str!("../../../core/src/render/first_boot/files/mount-kubelet.sh");

/// A folder that stands for a node's root.
struct Root(tempfile::TempDir);

impl Root {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, contents: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// A file's contents, with its paths as the node would have them.
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default().replace(self.0.path().to_str().unwrap(), "")
    }

    fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.path(path)).unwrap().permissions().mode() & 0o777
    }

    /// Moves every system path in the text into this folder.
    fn relocate(&self, text: &str) -> String {
        let folders = ["/etc/", "/run/", "/sys/", "/usr/", "/var/"];
        let marked = folders.iter().fold(text.to_owned(), |text, folder| {
            [' ', '=', '>', '"']
                .iter()
                .fold(text, |text, before| text.replace(&format!("{before}{folder}"), &format!("{before}\0{folder}")))
        });
        marked.replace('\0', self.0.path().to_str().unwrap())
    }

    /// Runs a script after the definitions of `stand_ins`. A failure gives its standard error.
    fn run(&self, stand_ins: &str, script: &str, arguments: &[&str]) -> Result<(), String> {
        let text = self.relocate(&format!("{stand_ins}\n{script}"));
        let mut bash = Command::new("bash");
        bash.current_dir(self.0.path()).args(["-c", &text]).arg(self.path("script")).args(arguments);
        let output = bash.output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    }

    fn push(&self, path: &str) {
        self.write("sent/0", "contents");
        self.write("sent/index", &self.relocate(&format!("0 600 root {path}\n")));
        let stand_ins = r#"
            exec < <(tar --create --directory sent 0 index)
            install() { command install "$1" "$2" "${@:7}"; }
            function /usr/lib/systemd/systemd-sysctl { cat "$1" >>loaded; }"#;
        self.run(stand_ins, PUSH, &[]).unwrap();
    }
}

#[test]
fn a_push_closes_the_folder_that_holds_the_registries_passwords() {
    const AGENT: &str = "/var/lib/rancher/rke2/agent";
    let root = Root::new();
    root.push("/etc/rke2w/egress.conf");
    assert!(!root.path(AGENT).exists(), "the volume is not mounted yet");

    root.push(&format!("{AGENT}/etc/kubelet.conf.d/50-rke2w.conf"));
    assert_eq!([root.mode(AGENT), root.mode("/var/lib/rancher/rke2")], [0o750, 0o755]);

    fs::set_permissions(root.path(AGENT), fs::Permissions::from_mode(0o755)).unwrap();
    root.push("/etc/sysctl.d/60-rke2w-apparmor.conf");
    assert_eq!(root.mode(AGENT), 0o750);
}

#[test]
fn a_failed_task_shows_its_reason_and_not_the_warnings_of_rke2s_subcommands() {
    let root = Root::new();
    let warning =
        r#"time="2027-01-02T12:22:36Z" level=warning msg="Unknown flag --cni found in config.yaml, skipping\n""#;
    root.write("task/log", &format!("the reason\n{}", format!("{warning}\n").repeat(25)));
    let failure = root.run(DETACH, "folder=task; is_over() { false; }; conclude", &[]);
    assert_eq!(failure, Err("the reason\n".into()));
}

#[test]
fn a_push_loads_the_apparmor_setting_and_no_other() {
    let root = Root::new();
    root.push("/etc/sysctl.d/60-rke2w-cis.conf");
    assert_eq!(root.read("loaded"), "");
    root.push("/etc/sysctl.d/60-rke2w-apparmor.conf");
    assert_eq!(root.read("loaded"), "contents");
}

#[test]
fn a_bucket_that_fails_costs_no_local_snapshot() {
    // RKE2 refuses every request with S3 settings, before it saves or lists anything.
    let stand_ins = r#"
        set -euo pipefail
        rke2=rke2 folder=.
        mkdir private
        rke2() {
          [[ " $* " == *' --etcd-s3=false '* ]] || { echo 'failed to initialize S3 client' >&2; return 1; }
          if [[ $2 == save ]]; then echo "$4-node-1 file:///snapshot" >>snapshots; else cat snapshots; fi
        }
        timeout() { "${@:2}"; }
        sleep() { :; }
        journalctl() { :; }
        die() { echo "$*" >&2; exit 1; }
        set_mark() { echo "$1" >marks; }
        carry_on() { work; }"#;
    let script = SAVE_SNAPSHOT.replace(". prelude.sh\n. detach.sh\n", "");
    let not_uploaded = Err("the snapshot is not in the bucket, and was saved on this server alone".to_owned());
    for (scheme, result, marks) in [("file", Ok(()), "mark\n"), ("s3", not_uploaded, "")] {
        let root = Root::new();
        root.write("snapshots", "");
        let last_line = |errors: String| errors.lines().last().unwrap().to_owned();
        assert_eq!(root.run(stand_ins, &script, &["mark", "node", scheme]).map_err(last_line), result);
        assert_eq!([root.read("snapshots").as_str(), &root.read("marks")], ["mark-node-1 file:///snapshot\n", marks]);
    }
}

#[test]
fn the_first_boot_refuses_cgroup_v1_before_it_changes_anything() {
    let system_check = PREPARE.split_once("if [[ ${PREBUILT:-} ]]").unwrap().0;
    let root = Root::new();
    root.write("/etc/os-release", "ID=ubuntu\nPRETTY_NAME='Ubuntu 20.04.6 LTS'\n");
    root.write("/etc/rke2w/prepare.conf", "");
    assert!(root.run("", system_check, &[]).unwrap_err().starts_with("Ubuntu 20.04.6 LTS boots with cgroup v1"));
    assert_eq!(root.run("ACCEPTS_CGROUP_V1=yes", system_check, &[]), Ok(()));

    root.write("/sys/fs/cgroup/cgroup.controllers", "");
    assert_eq!(root.run("", system_check, &[]), Ok(()));
}

#[test]
fn the_kubelets_folder_is_emptied_for_a_new_machine_and_never_again() {
    let stand_ins = r#"
        mountpoint() { [[ -e mounted ]]; }
        findmnt() { grep --quiet kubelet /etc/fstab; }
        mount() { echo "$1" >>mounted; }
        systemctl() { :; }"#;
    let root = Root::new();
    let is_on_volume = |path: &str| root.path(&format!("/var/lib/rancher/rke2/{path}")).exists();
    root.write("/etc/fstab", "");
    root.write("/var/lib/kubelet/seccomp/from-cloud-config.json", "");
    root.write("/var/lib/rancher/rke2/kubelet/cpu_manager_state", "of the earlier machine");
    root.write("/var/lib/rancher/rke2/server/token", "");
    root.run(stand_ins, MOUNT_KUBELET, &[]).unwrap();
    assert!(is_on_volume("server/token") && is_on_volume("kubelet/seccomp/from-cloud-config.json"));
    assert!(!is_on_volume("kubelet/cpu_manager_state"));

    // The preparation runs again after a failure, and after a reboot.
    root.write("/var/lib/rancher/rke2/kubelet/from-runcmd", "");
    root.run(stand_ins, MOUNT_KUBELET, &[]).unwrap();
    fs::remove_file(root.path("mounted")).unwrap();
    root.run(stand_ins, MOUNT_KUBELET, &[]).unwrap();
    assert!(is_on_volume("kubelet/from-runcmd"));
    assert_eq!(root.read("mounted"), "/var/lib/kubelet\n");
    assert_eq!(
        root.read("/etc/fstab"),
        "\n/var/lib/rancher/rke2/kubelet /var/lib/kubelet none bind,noauto,private,shared 0 0\n"
    );
}
