//! A user's machine: an empty home, a folder to work in, and no variable but those that a test sets.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use super::proxy::Proxy;
use super::{Login, Outcome};

/// Only a run that hangs gets this far.
const PATIENCE: Duration = Duration::from_mins(15);

pub struct User {
    pub variables: BTreeMap<String, String>,
    /// Stands between rke2w and every host but 127.0.0.1, so that a provider's default never reaches its real cloud.
    pub proxy: Proxy,
    root: TempDir,
}

impl User {
    pub fn new() -> Self {
        let mut user = Self { variables: BTreeMap::new(), proxy: Proxy::start(), root: TempDir::new().unwrap() };
        let (home, proxy) = (user.home(), user.proxy.url());
        fs::create_dir(&home).unwrap();
        fs::create_dir(user.folder()).unwrap();
        user.set("HOME", home.display());
        user.set("XDG_CONFIG_HOME", home.join(".config").display());
        // Shared, so that each provider is compiled once.
        user.set("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e-cache").display());
        user.set("HTTP_PROXY", &proxy);
        user.set("HTTPS_PROXY", &proxy);
        user.set("NO_PROXY", "127.0.0.1");
        user
    }

    pub fn with(cluster: &Value) -> Self {
        let user = Self::new();
        user.describe(cluster);
        user
    }

    pub fn logged_in(mut self, login: &Login) -> Self {
        self.set("OS_AUTH_URL", &login.url);
        self.set("OS_USERNAME", &login.user);
        self.set("OS_PASSWORD", &login.password);
        self.set("OS_PROJECT_NAME", &login.project);
        self.set("OS_USER_DOMAIN_NAME", "Default");
        self.set("OS_PROJECT_DOMAIN_NAME", "Default");
        self.set("OS_REGION_NAME", "dc3-a");
        self
    }

    pub fn set(&mut self, variable: &str, value: impl ToString) {
        self.variables.insert(variable.into(), value.to_string());
    }

    pub fn unset(&mut self, variable: &str) {
        self.variables.remove(variable);
    }

    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub fn folder(&self) -> PathBuf {
        self.root.path().join("work")
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.folder().join(name), contents).unwrap();
    }

    pub fn describe(&self, cluster: &Value) {
        self.write("cluster.yaml", &serde_yaml::to_string(cluster).unwrap());
    }

    /// Changes `cluster.yaml`.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut cluster = serde_yaml::from_slice(&fs::read(self.folder().join("cluster.yaml")).unwrap()).unwrap();
        change(&mut cluster);
        self.describe(&cluster);
    }

    pub fn plan(&self) -> Outcome {
        self.run("plan --machines-only")
    }

    pub fn apply(&self) -> Outcome {
        self.run("apply --machines-only --yes")
    }

    pub fn destroy(&self) -> Outcome {
        self.run("destroy --machines-only --yes")
    }

    #[track_caller]
    pub fn steps(&self) -> Vec<Value> {
        let plan = self.run("plan --machines-only --json").succeeds().json();
        plan["steps"].as_array().expect("a plan has steps").clone()
    }

    #[track_caller]
    pub fn has_nothing_to_do(&self) {
        let steps = self.steps();
        assert!(steps.is_empty(), "the plan is not empty: {steps:#?}");
    }

    /// rke2w, with no terminal. No argument may hold a space.
    pub fn command(&self, arguments: &str) -> Command {
        let words: Vec<_> = arguments.split_whitespace().collect();
        let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
        assert!(
            !has(&["plan", "apply", "destroy"]) || has(&["--offline", "--machines-only"]),
            "`{arguments}` could open SSH to an address that is not ours"
        );
        let mut command = Command::new(env!("CARGO_BIN_EXE_rke2w"));
        command.args(words).current_dir(self.folder()).env_clear().envs(&self.variables).stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut child = self
            .command(arguments)
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        let deadline = Instant::now() + PATIENCE;
        while child.try_wait().unwrap().is_none() {
            if Instant::now() > deadline {
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
        let outcome = Outcome { arguments: arguments.into(), code: child.wait().unwrap().code(), stdout, stderr };
        assert_eq!(self.proxy.refused(), [""; 0], "rke2w tried to leave this machine\n{outcome}");
        outcome
    }
}

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Every file's contents, by its path below `folder`.
pub fn files_under(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut paths = vec![folder.to_owned()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.insert(path.strip_prefix(folder).unwrap().display().to_string(), fs::read(&path).unwrap());
        }
    }
    files
}
