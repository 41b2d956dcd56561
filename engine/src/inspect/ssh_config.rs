//! `rke2w ssh-config`

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::node::{Jump, Login};
use rke2w_core::problem::{Findings, Problem};
use rke2w_runtime::live::LiveCluster;
use serde_json::json;

use crate::project::Project;
use crate::{Common, files, terminal};

/// The extensions of the two files that this command writes to the `.rke2w` folder.
const CONFIG: &str = "ssh_config";
const KNOWN_HOSTS: &str = "known_hosts";

/// What OpenSSH needs to reach each node by its name.
pub struct OpenSsh {
    pub path: PathBuf,
    known_hosts: PathBuf,
    config: String,
}

/// One `Host` block.
struct Entry<'a> {
    alias: &'a str,
    host: String,
    port: u16,
    /// The login of each machine that may answer at this address.
    logins: Vec<Login>,
    /// The `ProxyJump` or `ProxyCommand` line, for a node behind the jump host.
    proxy: Option<&'a str>,
}

pub async fn run(common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let (_, live) = project.look_up().await?;
    let OpenSsh { path, known_hosts, config } = write(&project, &live)?;
    Ok(match common.json {
        true => terminal::print_json(
            &json!({ "ssh_config": path.to_string_lossy(), "known_hosts": known_hosts.to_string_lossy() }),
        ),
        false => terminal::print(&config),
    }?)
}

/// Saves the configuration, and the host keys that it pins, in the `.rke2w` folder.
pub fn write(project: &Project, live: &LiveCluster) -> Result<OpenSsh, Problem> {
    let path = files::absolute(&project.local_file(CONFIG))?;
    let known_hosts = path.with_extension(KNOWN_HOSTS);
    let nodes: Vec<_> = live.hosts.iter().map(|host| live.target(&host.name)).try_collect()?;

    // This alias cannot clash with a node's name, as those end in a number.
    let jump_alias = format!("{}-jump", project.cluster.name);
    let proxy = proxy(&jump_alias, &path);
    let jump = nodes.iter().find_map(|node| node.jump.as_ref());
    let jump = jump.map(|jump| {
        let (host, port, logins) = match jump.clone() {
            Jump::Ours { address, logins } => (address.ip().to_string(), address.port(), logins),
            Jump::Users(it) => (it.host, it.port, vec![Login { user: it.user, host_keys: it.host_keys }]),
        };
        Entry { alias: &jump_alias, host, port, logins, proxy: None }
    });
    let nodes = nodes.iter().map(|node| Entry {
        alias: &node.name,
        host: node.address.ip().to_string(),
        port: node.address.port(),
        logins: vec![node.login.clone()],
        proxy: node.jump.as_ref().map(|_| proxy.as_str()),
    });
    let entries = jump.into_iter().chain(nodes).collect_vec();

    let mut shared =
        vec!["StrictHostKeyChecking yes".to_owned(), "CheckHostIP no".to_owned(), "UpdateHostKeys no".to_owned()];
    if let Some(identity) = &project.user_keys().identity {
        if !identity.is_file() {
            return Err(Problem::new(format!("{} is not a file", identity.display())).hint("name your private key"));
        }
        shared.push(format!("IdentityFile {}", quoted(&files::absolute(identity)?)?));
        shared.push("IdentitiesOnly yes".to_owned());
    }
    let pins = quoted(&known_hosts)?;
    let config = entries.iter().map(|entry| entry.block(&pins, &shared)).join("\n");
    files::write_private(&known_hosts, &entries.iter().flat_map(Entry::known_hosts).join(""))?;
    files::write_private(&path, &config)?;

    if live.state.nodes.values().all(|record| record.authorized_keys.is_empty()) {
        terminal::warn([Problem::new("none of your SSH keys is authorized on the nodes")
            .hint("add your public key to `ssh.authorized_keys` and run `rke2w apply`, or use `rke2w ssh`")]);
    }
    if jump_users(&entries).count() > 1 {
        terminal::warn([Problem::new(format!(
            "the servers have different users: {}",
            jump_users(&entries).join(", ")
        ))
        .hint(format!("if {jump_alias} refuses your key, set its `User` to another of them"))]);
    }
    Ok(OpenSsh { path, known_hosts, config })
}

/// Removes the files that [`write`] saved, once the cluster is destroyed.
pub fn forget(project: &Project) {
    for extension in [CONFIG, KNOWN_HOSTS] {
        _ = std::fs::remove_file(project.local_file(extension));
    }
}

fn jump_users<'a>(entries: &'a [Entry]) -> impl Iterator<Item = &'a str> {
    entries.iter().take(1).flat_map(|entry| &entry.logins).map(|login| login.user.as_str()).unique()
}

impl Entry<'_> {
    fn block(&self, pins: &str, shared: &[String]) -> String {
        // If `cluster.yaml` has no host key for the user's bastion, OpenSSH checks the user's own known_hosts.
        let is_pinned = self.known_hosts().next().is_some();
        let own = [
            Some(format!("HostName {}", self.host)),
            Some(format!("Port {}", self.port)),
            self.logins.first().map(|login| format!("User {}", login.user)),
            self.proxy.map(str::to_owned),
            // Keys are pinned by alias: private addresses repeat across clusters, and the public address moves between
            // servers.
            is_pinned.then(|| format!("HostKeyAlias {}", self.alias)),
            is_pinned.then(|| format!("UserKnownHostsFile {pins}")),
        ];
        let lines = own.iter().flatten().chain(shared).map(|line| format!("  {line}\n")).join("");
        format!("Host {}\n{lines}", self.alias)
    }

    fn known_hosts(&self) -> impl Iterator<Item = String> {
        self.logins.iter().flat_map(|login| &login.host_keys).map(|key| format!("{} {key}\n", self.alias))
    }
}

/// The line that routes a connection through the jump host. `ProxyJump` passes the path of `-F` to a shell unquoted, so
/// a path that needs quotes gets a `ProxyCommand` instead.
fn proxy(jump: &str, config: &Path) -> String {
    let path = config.to_string_lossy();
    match shlex::try_quote(&path).unwrap_or_default().replace('%', "%%") {
        word if word == path => format!("ProxyJump {jump}"),
        word => format!("ProxyCommand ssh -F {word} -W %h:%p {jump}"),
    }
}

/// Quotes a path for ssh_config(5), where `%` starts a token and `${` cannot be escaped.
fn quoted(path: &Path) -> Result<String, Problem> {
    let text = path.to_str().filter(|text| !text.contains("${") && !text.contains(char::is_control));
    let text = text.ok_or_else(|| {
        Problem::new(format!("OpenSSH cannot be given the path {}", path.display()))
            .hint("rename the folder, or use `rke2w ssh`")
    })?;
    Ok(format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jump_finds_its_configuration_in_any_folder() {
        assert_eq!(proxy("jump", Path::new("/k8s/.rke2w/a-b.ssh_config")), "ProxyJump jump");
        assert_eq!(proxy("jump", Path::new("/100% mine")), "ProxyCommand ssh -F '/100%% mine' -W %h:%p jump");
    }

    #[test]
    fn a_path_stays_one_literal_word() {
        assert_eq!(quoted(Path::new(r#"/my "k8s"/100%\x"#)).unwrap(), r#""/my \"k8s\"/100%%\\x""#);
        assert!(quoted(Path::new("/a\nProxyCommand b")).is_err() && quoted(Path::new("/${HOME}")).is_err());
    }
}
