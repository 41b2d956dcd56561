//! Plugins, as their user meets them. What a hostile one can do inside the sandbox is tested in the engine.

mod consent;
mod install;

use std::fs;

use rke2w_testkit::doubles::openstack::Double;
use rke2w_testkit::forge::Forge;
use serde_json::{Value, json};

use crate::harness::{User, scene};

/// A description that `apply` can build the tests' cluster with.
fn description(defaults: Value) -> Value {
    json!({
        "title": "Sky",
        "capabilities": {
            "networks": true, "routers": true, "firewalls": true, "floating-addresses": true, "interfaces": true,
            "volumes": true, "placement-groups": true, "credentials": true,
        },
        "limits": { "user-data-bytes": 40_000 },
        "defaults": defaults,
    })
}

/// A profile for the built-in OpenStack driver.
fn profile(name: &str) -> Forge {
    Forge::profile(name, "openstack").answers("describe", description(json!({})))
}

fn save(user: &User, file: &str, plugin: &Forge) {
    fs::write(user.folder().join(file), plugin.build()).unwrap();
}

/// A user whose `cluster.yaml` names `sky.wasm`.
fn scene_with(plugin: &Forge) -> (Double, User) {
    let (cloud, _, user) = scene();
    save(&user, "sky.wasm", plugin);
    user.edit(|cluster| cluster["provider"] = "./sky.wasm".into());
    cloud.take_requests();
    (cloud, user)
}

/// Somebody with the same login and a copy of the folder's files.
fn colleague_of(user: &User) -> User {
    let mut colleague = User::new();
    colleague.variables.extend(user.variables.clone().into_iter().filter(|(name, _)| name.starts_with("OS_")));
    for file in ["cluster.yaml", "rke2w.lock", "sky.wasm"] {
        fs::copy(user.folder().join(file), colleague.folder().join(file)).unwrap();
    }
    colleague
}

fn lock(user: &User) -> String {
    fs::read_to_string(user.folder().join("rke2w.lock")).unwrap()
}
