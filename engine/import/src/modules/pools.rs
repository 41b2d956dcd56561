//! The steps that the pools of every module go through.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use rke2w_core::spec::{Rke2Version, blank, cgroup_v1_objection};
use serde_json::{Value as Json, json};

use crate::input::Input;

const ROLES: [&str; 2] = ["servers", "agents"];
/// The keys that pools can inherit from the top level.
const SHARED: [&str; 4] = ["image", "system_user", "rke2_version", "provider_options"];

pub fn rke2_version(input: Input) -> Json {
    if input.value.text().is_ok_and(|text| text.parse::<Rke2Version>().is_ok_and(Rke2Version::is_too_old)) {
        input.skip(format!("older than rke2w installs, whose default is {}", Rke2Version::DEFAULT));
        return Json::Null;
    }
    input.json()
}

pub fn volume(size: Input, volume_type: Input) -> Json {
    json!({ "size": size.json(), "type": volume_type.json() })
}

/// Merges the machines that differ only in their names and zones into one pool. Each machine is given as a pool with no
/// `count`.
pub fn gather(machines: Vec<Json>, list: &Input, fallback: &str) -> Vec<Json> {
    let mut groups = IndexMap::<String, Vec<Json>>::new();
    for machine in machines {
        let mut likeness = machine.clone();
        if machine["name"].as_str().is_some_and(|name| blank::reason(name).is_none()) {
            likeness["name"].take();
            likeness["zones"] = machine["zones"][0].is_null().into();
        }
        groups.entry(likeness.to_string()).or_default().push(machine);
    }
    let names = |group: &[Json]| group.iter().filter_map(|it| Some(it["name"].as_str()?.to_owned())).collect_vec();
    // A trailing number would read as a node's number, so a pool is called `master` and not `master-0`.
    let mut stem_counts = HashMap::<String, usize>::new();
    let pool = |group: Vec<Json>| {
        let (names, mut pool) = (names(&group), group[0].clone());
        if names.first().is_none_or(|name| blank::reason(name).is_some()) {
            return pool;
        }
        let stem = common_stem(&names).unwrap_or_else(|| fallback.to_owned());
        let name = match *stem_counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => stem,
            number => format!("{stem}{number}"),
        };
        if names != [name.clone()] {
            list.note(format!("the pool `{name}` stands for {}", names.join(", ")));
        }
        if group.len() > 1 {
            let zones = group.iter().map(|machine| machine["zones"][0].clone()).collect_vec();
            pool["zones"] = if zones.iter().all_equal() { json!([zones[0]]) } else { zones.into() };
        }
        (pool["name"], pool["count"]) = (name.into(), group.len().into());
        pool
    };
    groups.into_values().map(pool).collect()
}

/// The words that all names start with, but for numbers at the end.
fn common_stem(names: &[String]) -> Option<String> {
    let stems = names.iter().map(|name| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-'));
    let words = stems.map(|stem| stem.split('-').collect_vec());
    let common = words.reduce(|common, words| {
        common.iter().zip(words).take_while(|(a, b)| *a == b).map(|(_, word)| word).collect()
    })?;
    Some(common.join("-")).filter(|stem| !stem.is_empty())
}

/// rke2w runs DNS and the add-ons on agents, so a cluster of servers alone gets one like them.
pub fn ensure_agent(cluster: &mut Json, module: &Input) {
    if cluster["agents"].as_array().is_none_or(Vec::is_empty) {
        module.note("it has no agents, and rke2w needs one for DNS and the add-ons: see the pool `agent`");
        let mut agent = json!({ "name": "agent", "count": 1 });
        for key in ["flavor", "boot_volume", "rke2_volume"].into_iter().chain(SHARED) {
            agent[key] = cluster["servers"][0][key].clone();
        }
        cluster["agents"] = json!([agent]);
    }
}

/// Puts a placeholder in place of each image that boots with cgroup v1, on which current RKE2 does not start.
pub fn blank_old_images(cluster: &mut Json) {
    let blank_image = |settings: &mut Json| {
        let name = settings["image"].as_str().filter(|name| blank::reason(name).is_none());
        if let Some((message, hint)) = name.and_then(cgroup_v1_objection) {
            settings["image"] = blank::mark(&format!("{message}; {hint}")).into();
        }
    };
    blank_image(cluster);
    for role in ROLES {
        cluster.get_mut(role).and_then(Json::as_array_mut).into_iter().flatten().for_each(blank_image);
    }
}

/// Moves to the top level what all pools agree on.
pub fn hoist(cluster: &mut Json) {
    // An agent pool with no version gets the servers' version, as rke2w's default could be newer than that.
    let version = cluster["servers"][0]["rke2_version"].clone();
    for agent in cluster["agents"].as_array_mut().into_iter().flatten() {
        if let Some(unset @ Json::Null) = agent.get_mut("rke2_version") {
            unset.clone_from(&version);
        }
    }
    for key in SHARED {
        let pools = ROLES.iter().flat_map(|role| cluster[role].as_array()).flatten().filter(|pool| pool.is_object());
        let Ok(value) = pools.map(|pool| pool[key].clone()).all_equal_value() else { continue };
        super::add(cluster, json!({ key: value }));
        for role in ROLES {
            for pool in cluster[role].as_array_mut().into_iter().flatten().filter_map(Json::as_object_mut) {
                pool.shift_remove(key);
            }
        }
    }
}
