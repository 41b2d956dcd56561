//! What the unit tests share.

use rke2w_sdk::resources::Owner;
use rke2w_sdk::testing::Script;
use serde_json::Value;

use crate::api::{Access, Api};
use crate::resources::Cluster;

pub fn api(script: &Script) -> Api<'_> {
    let [origin, zone, key, secret] = ["https://exo.test", "ch-gva-2", "EXO1", "secret"].map(String::from);
    Api {
        transport: script,
        clock: || 0,
        access: Access { origin, zone, key, secret, account: None, other_zone: None },
    }
}

pub fn cluster(script: &Script) -> Cluster<'_> {
    Cluster { api: api(script), owner: Owner { cluster_id: "abc".into(), cluster_name: "demo".into() } }
}

/// Requests that succeed, each with its answer.
pub fn script<const N: usize>(exchanges: [(&str, Value); N]) -> Script {
    exchanges.into_iter().fold(Script::at("https://exo.test/v2"), |script, (line, body)| script.on(line, 200, body))
}
