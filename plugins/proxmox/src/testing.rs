//! What the unit tests share.

use rke2w_sdk::resources::Owner;
use rke2w_sdk::testing::Script;
use serde_json::{Value, json};

use crate::api::{Access, Api};

pub const URL: &str = "https://pve.test";

pub fn api(script: &Script) -> Api<'_> {
    let access = Access { url: URL.into(), user: "a@pve".into(), headers: Vec::new(), version: Default::default() };
    Api { transport: script, access }
}

/// Requests that succeed, each with its data.
pub fn script<'a>(exchanges: impl IntoIterator<Item = (&'a str, Value)>) -> Script {
    exchanges.into_iter().fold(Script::at(URL), |script, (line, data)| script.on(line, 200, json!({ "data": data })))
}

pub fn owner() -> Owner {
    Owner { cluster_id: "abc".into(), cluster_name: "demo".into() }
}

/// The inventory of one host `h`, whose storages are each a name, a content and whether it is available.
pub fn inventory(storages: &[(&str, &str, bool)], guests: &[Value]) -> (&'static str, Value) {
    let storage = |(name, content, is_up): &(&str, &str, bool)| {
        let status = if *is_up { "available" } else { "unknown" };
        json!({ "type": "storage", "node": "h", "storage": name, "content": content, "status": status })
    };
    let host = json!({ "type": "node", "node": "h", "status": "online" });
    ("GET /cluster/resources", storages.iter().map(storage).chain([host]).chain(guests.to_vec()).collect())
}
