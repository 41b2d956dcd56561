//! `rke2_config`: RKE2's own keys. RKE2 skips one that it does not know with only a line in its
//! log, so they are checked here.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::cloud::{OptionValue, Role};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::reading::form::Form;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::report::Report;
use crate::spec::reading::values::{choice, flag, is_go_duration, misspelling_of, not_a, private_text, untyped};
use crate::spec::{Pool, Rke2Value};

pub type Config = BTreeMap<String, Rke2Value>;

/// The keys that rke2w manages and the user may not set, each with a hint on what to do instead.
const OWNED: [(&[&str], &str); 21] = [
    (&["server"], "nodes join through the virtual address: set `network.vip`"),
    (&["token", "token-file", "agent-token", "agent-token-file"], "remove it: rke2w makes the tokens, and keeps them"),
    (
        &["node-name", "with-node-id", "node-name-from-cloud-provider-metadata"],
        "nodes are named after the cluster's `name` and the pool's",
    ),
    (&["node-ip", "node-external-ip"], "nodes get their addresses from the cloud: set `network.subnet`"),
    (&["node-label"], "use the pool's `labels`"),
    (&["node-taint"], "use the pool's `taints`"),
    (&["data-dir"], "use the pool's `rke2_volume` to give RKE2 a disk of its own"),
    (&["cni"], "remove it: the cluster runs Cilium, which `cilium_values` configures"),
    (&["disable-kube-proxy"], "use `kube_proxy`"),
    (
        &["cloud-provider-name", "cloud-provider-config", "disable-cloud-controller"],
        "`provider` brings the cloud controller",
    ),
    (&["cluster-cidr"], "use `network.pod_cidr`"),
    (&["service-cidr"], "use `network.service_cidr`"),
    (&["cluster-reset", "cluster-reset-restore-path"], "remove it: it would reset etcd at each start"),
    (&["write-kubeconfig"], "remove it: kube-vip and rke2w read the kubeconfig in its usual place"),
    (&["etcd-snapshot-schedule-cron", "etcd-snapshot-retention"], "use `etcd_snapshots`"),
    (
        &["etcd-disable-snapshots"],
        "use `etcd_snapshots`: its `schedule` makes them rare, and `object_store: false` keeps them local",
    ),
    (
        &["etcd-snapshot-dir"],
        "rke2w restores from the usual folder: give that a disk with `rke2_volume`, or use `etcd_snapshots.s3`",
    ),
    (&["private-registry"], "use `registries`"),
    (
        &["bind-address", "advertise-address"],
        "nodes must answer at their own addresses: use `additional_san` for another name, and `access` to narrow who connects",
    ),
    (&["config"], "put the keys themselves under `rke2_config`"),
    (
        &["disable-etcd", "disable-apiserver", "disable-agent"],
        "every server runs etcd, the API and a kubelet: list other nodes under `agents`",
    ),
];

/// The components' flags that would override a key of `OWNED`: the list, the flag, and the key whose hint applies.
const OWNED_ARGUMENTS: [(&str, &str, &str); 9] = [
    ("kubelet-arg", "provider-id", "cloud-provider-name"),
    ("kubelet-arg", "cloud-provider", "cloud-provider-name"),
    ("kubelet-arg", "hostname-override", "node-name"),
    ("kubelet-arg", "node-ip", "node-ip"),
    ("kubelet-arg", "node-labels", "node-label"),
    ("kubelet-arg", "register-with-taints", "node-taint"),
    ("kube-apiserver-arg", "bind-address", "bind-address"),
    ("kube-apiserver-arg", "advertise-address", "advertise-address"),
    ("kube-apiserver-arg", "service-cluster-ip-range", "service-cidr"),
];

static KEYS: LazyLock<BTreeMap<&str, Key>> = LazyLock::new(|| {
    include_str!("rke2-keys.txt").lines().filter(|line| !line.starts_with('#')).filter_map(Key::parse).collect()
});

/// The hint on what to do instead, if rke2w manages `key`.
fn instead_of(key: &str) -> Option<&'static str> {
    let s3 = key.starts_with("etcd-s3").then_some("use `etcd_snapshots.s3`");
    OWNED.iter().find(|(keys, _)| keys.contains(&key)).map(|(_, hint)| *hint).or(s3)
}

/// Why a pool of `role` cannot have this key, whatever its value.
pub fn refusal_of_rke2_key(key: &str, role: Role) -> Option<String> {
    let owned = instead_of(key).map(|hint| format!("managed by rke2w; {hint}"));
    owned.or_else(|| (!applies(key, role)).then(|| "only servers take this key".to_owned()))
}

/// The name and the value of one of a component's flags. A flag with no value has an empty one.
pub fn split_argument(argument: &str) -> (String, &str) {
    let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
    // RKE2 takes leading dashes, and `+=` or `-=` to add to its own value.
    (name.trim().trim_matches(['-', '+']).replace('_', "-"), value)
}

fn refuse_owned_argument(key: &str, argument: &str) -> Read<()> {
    let (name, _) = split_argument(argument);
    let owned = OWNED_ARGUMENTS.iter().find(|(list, flag, _)| (*list, *flag) == (key, name.as_str()));
    match owned.and_then(|(.., like)| instead_of(like)) {
        Some(hint) => Err(Problem::new(format!("`{name}` is managed by rke2w")).hint(hint)),
        None => Ok(()),
    }
}

/// A line of `rke2-keys.txt`.
struct Key {
    kind: &'static str,
    marks: Vec<&'static str>,
}

impl Key {
    fn parse(line: &'static str) -> Option<(&'static str, Self)> {
        let mut words = line.split(' ');
        Some((words.next()?, Self { kind: words.next()?, marks: words.collect() }))
    }

    fn is(&self, mark: &str) -> bool {
        self.marks.contains(&mark)
    }

    fn description(&self, name: &str) -> String {
        let nodes = if self.is("server") { "servers" } else { "any node" };
        let agreement = if self.is("same") { " All servers need the same value." } else { "" };
        format!("RKE2's --{name} ({}), for {nodes}.{agreement}", self.kind)
    }

    fn read(&self, name: &str, field: &Field) -> Read<Rke2Value> {
        match self.kind {
            "flag" => flag(field).map(Rke2Value::Flag),
            "number" => {
                let text = field.text_of(Form::Number(i64::MIN..=i64::MAX))?;
                text.parse().map(Rke2Value::Number).map_err(|_| not_a("a whole number", text).hint("write digits only"))
            }
            "list" => Ok(Rke2Value::List(field.list(|item| {
                let hint = "RKE2 takes no nested keys: write each item as text, such as `max-pods=200`";
                let text = private_text(item).map_err(|problem| problem.hint(hint))?;
                refuse_owned_argument(name, &text).map(|()| text)
            }))),
            "duration" => go_duration(field.text()?).map(Rke2Value::Text),
            "text" => {
                let text = private_text(field)?;
                if self.is("secret") {
                    // Registers the value as a secret, so that it is masked in all later output.
                    Secret::of_user(text.as_str());
                }
                Ok(Rke2Value::Text(text))
            }
            choices => {
                let choices: Vec<_> = choices.split('|').map(|word| (word, Rke2Value::Text(word.to_owned()))).collect();
                choice(field, &choices)
            }
        }
    }
}

pub(crate) fn go_duration(text: &str) -> Read<String> {
    is_go_duration(text)
        .then(|| text.to_owned())
        .ok_or_else(|| not_a("a duration", text).hint("write it with its unit, such as `30s`, `5m` or `1h30m`"))
}

/// Reads the keys for pools of `role`. A server takes every key, so the top level is read with the server's role.
pub fn read(field: &Field, role: Role) -> Read<Config> {
    for (name, key) in KEYS.iter().filter(|(name, _)| applies(name, role) && instead_of(name).is_none()) {
        field.admits(Form::KnownKey(name, key.description(name)));
    }
    field.map(|name, field| {
        let meant = closest(name);
        if let Some((owned, hint)) = meant.and_then(|meant| Some((meant, instead_of(meant)?))) {
            return Err(Problem::new(format!("`{owned}` is managed by rke2w")).hint(hint));
        }
        match (KEYS.get(name), meant) {
            (Some(_), _) if !applies(name, role) => Err(Problem::new("only servers take this key")
                .hint("move it to a pool of servers, or to the top-level `rke2_config`")),
            (Some(key), _) => (!field.node.is_null()).then(|| key.read(name, field)).transpose(),
            (None, Some(meant)) => Err(Problem::new("RKE2 has no such key").hint(format!("did you mean `{meant}`?"))),
            (None, None) => unknown(name, field),
        }
    })
}

/// The known key that `name` is, or is a typo of.
fn closest(name: &str) -> Option<&'static str> {
    misspelling_of(&name.trim_matches(['-', '+']).replace('_', "-"), KEYS.keys().copied())
}

fn unknown(name: &str, field: &Field) -> Read<Option<Rke2Value>> {
    if !crate::spec::reading::values::is_dns_label(name) {
        return Err(Problem::new("RKE2 has no such key").hint("its keys are lower-case words joined by hyphens"));
    }
    if field.node.is_null() {
        return Ok(None);
    }
    let value = match untyped(field)? {
        OptionValue::Flag(flag) => Rke2Value::Flag(flag),
        OptionValue::Number(number) => Rke2Value::Number(number),
        OptionValue::Text(text) => Rke2Value::Text(text),
        OptionValue::Texts(texts) => Rke2Value::List(texts),
    };
    field.warn(
        Problem::new("rke2w does not know this key, and passes it on unchecked")
            .hint("check it against RKE2's reference, as RKE2 skips a key that it does not know"),
    );
    Ok(Some(value))
}

pub fn is_compared_at_join(name: &str) -> bool {
    KEYS.get(name).is_some_and(|key| key.is("same") && !key.is("secret"))
}

fn applies(name: &str, role: Role) -> bool {
    role == Role::Server || !KEYS.get(name).is_some_and(|key| key.is("server"))
}

/// A pool's `own` keys on top of those `shared` ones that its role takes.
pub fn fold(shared: &Config, own: Config, role: Role) -> Config {
    let mut config = shared.clone();
    config.retain(|name, value| match value {
        // RKE2 accepts `control-plane-*` keys on any node, but an agent runs only kube-proxy of those components.
        Rke2Value::List(items) if role == Role::Agent && name.starts_with("control-plane-") => {
            items.retain(|item| item.contains("kube-proxy-"));
            !items.is_empty()
        }
        _ => applies(name, role),
    });
    for (name, value) in own {
        match (config.get_mut(&name), value) {
            (Some(Rke2Value::List(items)), Rke2Value::List(more)) => items.extend(more),
            (_, value) => drop(config.insert(name, value)),
        }
    }
    config
}

/// Checks the keys on which two pools of servers must agree.
pub fn compare_servers(first: &Pool, other: &Pool, report: &Report) {
    for (name, key) in KEYS.iter().filter(|(name, _)| first.rke2_config.get(**name) != other.rke2_config.get(**name)) {
        let [first_path, other_path] = [first, other].map(|pool| format!("{}.rke2_config.{name}", pool.path));
        if !report.is_read(&first_path) || !report.is_read(&other_path) {
            continue;
        }
        let (path, peer) = if report.is_written(&other_path) { (other_path, first) } else { (first_path, other) };
        let problem = |need: &str| {
            Problem::new(format!("this differs from the pool `{}`, and all servers {need}", peer.name))
                .hint("set it once, in the top-level `rke2_config`")
        };
        if key.is("same") {
            report.refuse(&path, problem("must agree on it"));
        } else if key.is("alike") {
            report.caution(&path, problem("should agree on it"));
        }
    }
}

impl Pool {
    pub fn rke2_flag(&self, key: &str) -> Option<bool> {
        if let Some(Rke2Value::Flag(flag)) = self.rke2_config.get(key) { Some(*flag) } else { None }
    }

    /// RKE2 takes an empty text as none.
    pub fn rke2_text(&self, key: &str) -> Option<&str> {
        match self.rke2_config.get(key) {
            Some(Rke2Value::Text(text)) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn rke2_items<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let items = if let Some(Rke2Value::List(items)) = self.rke2_config.get(key) { &items[..] } else { &[] };
        items.iter().map(String::as_str)
    }

    /// The items of a list that RKE2 also splits at each comma.
    pub fn rke2_words<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.rke2_items(key).flat_map(|item| item.split(',')).map(str::trim)
    }

    /// The value of a flag in a list such as `kubelet-arg`. The last one counts.
    pub fn argument(&self, list: &str, flag: &str) -> Option<&str> {
        self.rke2_items(list).map(split_argument).filter(|(name, _)| name == flag).map(|(_, value)| value).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_well_formed_and_has_every_owned_key() {
        for (name, key) in KEYS.iter() {
            let is_plain = ["flag", "number", "list", "duration", "text"].contains(&key.kind);
            assert!(is_plain || key.kind.contains('|'), "{name}");
            assert!(key.is("server") != key.is("any"), "{name}");
            assert!(key.marks.iter().all(|mark| ["server", "any", "same", "alike", "secret"].contains(mark)), "{name}");
        }
        assert!(OWNED.iter().flat_map(|row| row.0).all(|name| KEYS.contains_key(name)));
        assert!(OWNED_ARGUMENTS.iter().all(|(list, _, like)| KEYS[list].kind == "list" && instead_of(like).is_some()));
    }
}
