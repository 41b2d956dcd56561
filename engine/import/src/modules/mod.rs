//! One translation for each module, and what they share.

mod kubespray;
mod manifests;
mod openstack;
mod pools;
mod proxmox;
mod registries;
mod remche;
mod rke2_config;
mod zifeo;

use rke2w_core::spec::{blank, merged};
use serde_json::{Value as Json, json};

use crate::calls::{Calls, Family};
use crate::input::Input;
use crate::terraform::Value;

const OWN_ADDRESS: &str = "put the addresses that you connect from here, such as 198.51.100.7/32";
const API_CLOSED: &str = "nobody outside may reach the API, so `access.api` is empty: add your address for kubectl";
/// The order of the file's first keys, and of its last.
const FIRST: [&str; 8] = ["name", "provider", "region", "image", "system_user", "rke2_version", "access", "network"];
const LAST: [&str; 2] = ["servers", "agents"];

pub fn translate(calls: Calls) -> Json {
    let mut cluster = match calls.family {
        Family::Zifeo => zifeo::translate(calls),
        Family::RemcheOpenStack => remche::translate(calls),
        Family::RemcheProxmox => proxmox::translate(calls),
        Family::Kubespray => kubespray::translate(calls),
    };
    pools::hoist(&mut cluster);
    pools::blank_old_images(&mut cluster);
    let Json::Object(settings) = cluster else { return cluster };
    let mut settings: Vec<_> = settings.into_iter().collect();
    let rank = |key: &str, keys: &[&str]| keys.iter().position(|it| *it == key);
    settings.sort_by_key(|(key, _)| (rank(key, &LAST), rank(key, &FIRST).unwrap_or(usize::MAX)));
    settings.into_iter().collect()
}

/// Merges the values that `more` sets into `settings`. If `settings` is a placeholder, it stays one.
fn add(settings: &mut Json, mut more: Json) {
    crate::draft::prune(&mut more);
    if let (Json::Null | Json::Object(_), Json::Object(more)) = (&*settings, more) {
        *settings = merged(settings.take(), &more);
    }
}

/// A cluster's name or a pool's, in the characters that a node's name may have.
fn name(input: Input) -> Json {
    input.clone().required().text(|written| {
        if !written.is_ascii() {
            return input.blank("write it with only a to z, digits and hyphens");
        }
        let words = written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_lowercase();
        if name != written {
            input.note("respelled, as a name has only lower-case letters, digits and hyphens");
        }
        name.into()
    })
}

/// On a cloud with no object store, only the user can accept that the snapshots stay on the servers.
fn ask_where_snapshots_go(cluster: &mut Json) {
    if cluster["etcd_snapshots"]["s3"].is_null() {
        let reason = "the provider has no object store: write `false` to keep etcd's snapshots only on the servers, or \
                      replace this key with an `s3` of your own";
        add(cluster, json!({ "etcd_snapshots": { "object_store": blank::mark(reason) } }));
    }
}

/// Translates a list whose items are public keys, or paths of key files.
fn ssh_keys(keys: Input) -> Json {
    let context = keys.context;
    let key = |key: &str| if key.contains(' ') { key.trim().into() } else { context.path(key) };
    json!({ "authorized_keys": keys.list(|item| item.text(key)) })
}

/// One of `access.rules`, from the modules' `{ protocol, port }`.
fn rule(to: &str, from: Json, protocol: Input, port: Input) -> Json {
    let is_icmp = protocol.value == Value::from("icmp");
    let ports = match (is_icmp, port.value.index()) {
        (true, Ok(0)) => Json::Null,
        (true, _) => {
            port.skip("the rule admits every type of ICMP");
            Json::Null
        }
        (false, Ok(0)) => "1-65535".into(),
        (false, _) => port.required().json(),
    };
    json!({ "to": to, "from": [from], "protocol": protocol.text(|it| it.to_lowercase().into()), "ports": ports })
}

fn texts(texts: &[&str]) -> Value {
    texts.iter().copied().map(Value::from).collect()
}
