//! `cloud_config`: the user's own settings for cloud-init.

use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::node::Digest;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read, list_of};
use crate::spec::reading::tree::{Tree, branch};
use crate::spec::reading::values::{not_a, private_text};
use crate::spec::reading::yaml::Value;

/// The cloud-init keys that rke2w manages, each with a hint on what to do instead.
const OWNED_KEYS: [(&[&str], &str); 6] = [
    (
        &["hostname", "fqdn", "preserve_hostname", "prefer_fqdn_over_hostname", "manage_etc_hosts"],
        "remove it: a node is named after its cluster and pool",
    ),
    (&["ssh_keys", "ssh_deletekeys", "ssh_genkeytypes"], "remove it: rke2w pins the host key that it gives a node"),
    (&["user", "ssh_authorized_keys"], "use `system_user` and `ssh.authorized_keys`, or add an account under `users`"),
    (&["disable_root", "ssh_pwauth"], "remove it: nodes admit neither root nor passwords"),
    (&["power_state"], "remove it: it would cut the node's preparation short"),
    (
        &["cloud_init_modules", "cloud_config_modules", "cloud_final_modules", "merge_how", "merge_type"],
        "remove it: rke2w's own settings need cloud-init's default modules and merging",
    ),
];
const OWNED_FOLDERS: [&str; 3] = ["/etc/rke2w", "/usr/local/lib/rke2w", "/var/lib/rke2w"];
const SIGNS_OF_A_SECRET: [&str; 5] = ["private key", "password", "passwd:", "secret", "token"];

/// apt's `packages` and `runcmd` are not passed to cloud-init. rke2w's preparation script handles them, as it has the proxy,
/// the volumes and a deadline, and can report which of them failed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CloudConfig {
    /// As apt takes them: `NAME` or `NAME=VERSION`.
    pub packages: Vec<String>,
    /// The items of `runcmd`, each as a command line for `sh`.
    pub commands: Vec<String>,
    pub rest: Tree,
}

/// Shows a digest in place of the values, which may be secret. A plan's digest must still change with them.
impl fmt::Debug for CloudConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.keys()).entry(&self.fingerprint()).finish()
    }
}

impl CloudConfig {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let lifted = [("packages", &self.packages), ("runcmd", &self.commands)];
        let lifted = lifted.into_iter().filter(|(_, list)| !list.is_empty()).map(|(key, _)| key);
        lifted.chain(self.rest.keys().map(String::as_str)).unique()
    }

    /// The entries of `write_files`, each with its absolute path.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &Tree)> {
        let files = self.rest.get("write_files").and_then(Json::as_array).into_iter().flatten();
        files.filter_map(|file| Some((Path::new("/").join(file["path"].as_str()?), file.as_object()?)))
    }

    /// Whether a file is written at or below this path, or a command names the path.
    pub fn may_make(&self, path: &str) -> bool {
        self.files().any(|(written, _)| written.starts_with(path))
            || self.commands.iter().any(|command| command.contains(path))
            || self.rest.get("bootcmd").is_some_and(|commands| commands.to_string().contains(path))
    }

    /// The commands and cloud-init's settings, to search or to measure.
    pub fn text(&self) -> String {
        format!("{}{}", self.commands.concat(), Json::from(self.rest.clone()))
    }

    /// A digest of the settings, or an empty string if there are none. It does not depend on the order of keys, nor on
    /// whether a key is set on the pool or at the top level.
    pub fn fingerprint(&self) -> String {
        let mut content = serde_json::json!([self.packages, self.commands, self.rest]);
        content.sort_all_objects();
        let Digest(digest) = Digest::of(content.to_string());
        if self.keys().next().is_some() { format!("{digest:.16}") } else { String::new() }
    }

    pub(crate) fn followed_by(mut self, later: Self) -> Self {
        self.packages.extend(later.packages);
        self.commands.extend(later.commands);
        append(&mut self.rest, later.rest);
        self
    }
}

/// Merges `later` into `base`: maps merge, lists are concatenated, and any other value replaces the old one.
pub fn append(base: &mut Tree, later: Tree) {
    for (key, value) in later {
        match (base.entry(key).or_insert(Json::Null), value) {
            (Json::Object(base), Json::Object(later)) => append(base, later),
            (Json::Array(base), Json::Array(later)) => base.extend(later),
            (slot, value) => *slot = value,
        }
    }
}

pub(crate) fn read(field: &Field) -> Read<CloudConfig> {
    let (packages, snaps): (Vec<_>, Vec<_>) = items_of(field, "packages", packages)?.into_iter().unzip();
    let mut config = CloudConfig {
        packages: packages.concat(),
        commands: items_of(field, "runcmd", command)?,
        rest: field.map(setting)?.into_iter().collect(),
    };
    if let snaps @ [_, ..] = snaps.concat().as_slice() {
        config.rest.insert("packages".to_owned(), json!([{ "snap": snaps }]));
    }
    let text = config.text().to_lowercase().replace('"', "");
    if SIGNS_OF_A_SECRET.iter().any(|sign| text.replace("lock_passwd", "").contains(sign)) {
        let problem =
            Problem::new("this seems to hold a secret, and the cloud and the node's processes can read user-data");
        field.warn(problem.hint("keep secrets under `manifests`, `registries` or `proxy`, which travel over SSH"));
    }
    Ok(config)
}

fn items_of<T>(config: &Field, key: &str, reader: fn(&Field) -> Read<T>) -> Read<Vec<T>> {
    let lists = config.map(|name, field| Ok((name == key).then(|| field.list(reader))))?;
    Ok(lists.into_values().flatten().collect())
}

fn setting(key: &str, field: &Field) -> Read<Option<Json>> {
    if let Some((_, hint)) = OWNED_KEYS.iter().find(|(keys, _)| keys.contains(&key)) {
        return Err(Problem::new(format!("rke2w manages `{key}`")).hint(hint));
    }
    match key {
        _ if field.node.is_null() => Ok(None),
        "packages" | "runcmd" => Ok(None),
        // These are always made lists, so that they add to rke2w's own entries and do not replace them.
        "users" => Ok(Some(field.list(branch).into())),
        "write_files" => Ok(Some(field.list(file).into())),
        _ => branch(field).map(Some),
    }
}

fn file(field: &Field) -> Read<Json> {
    let file = branch(field)?;
    let path = file.get("path").and_then(Json::as_str);
    let path = path.ok_or_else(|| Problem::new("`path` is missing").hint("write `{ path: PATH, content: TEXT }`"))?;
    match OWNED_FOLDERS.iter().find(|folder| Path::new(path).starts_with(folder)) {
        Some(folder) => Err(Problem::new(format!("rke2w manages {folder}")).hint("choose another folder")),
        None => Ok(file),
    }
}

/// Reads an item of `packages` into apt's packages, and the snaps, which are left to cloud-init.
fn packages(field: &Field) -> Read<(Vec<String>, Vec<Json>)> {
    if field.node.entries().is_none() {
        return Ok((vec![package(field)?], Vec::new()));
    }
    field.table(|table| (table.or_default("apt", list_of(package)), table.or_default("snap", list_of(branch))))
}

fn package(field: &Field) -> Read<String> {
    let package = field.list(|part| part.text()).join("=");
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:~*".contains(c))
    };
    match package.splitn(2, '=').all(is_word) || !field.report.is_read(&field.path) {
        true => Ok(package),
        false => Err(not_a("a package of apt", &package).hint("write `NAME`, `NAME=VERSION` or `[NAME, VERSION]`")),
    }
}

/// As for cloud-init, text is for the shell and a list is a program with its arguments.
fn command(field: &Field) -> Read<String> {
    let Value::List(_) = field.node.value else { return private_text(field) };
    let words: Vec<_> = field.items().filter_map(|word| word.read(private_text)).collect();
    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| Problem::new(error).hint("remove that character"))
}
