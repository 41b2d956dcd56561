//! Security groups and anti-affinity groups, which have no labels.

use serde_json::{Value, json};

use super::refusal::{Answer, Refusal, ensure, ensure_free};
use super::world::{Call, World};
use crate::json::{Fields, merged};

pub const PROBES: &str = "public-nlb-healthcheck-sources";
const GROUP: &str = "security-group";

pub fn security_group(world: &mut World, call: Call) -> Answer {
    match (call.method, call.path, call.verb) {
        ("GET", [], "") => Ok(json!({ "security-groups": world.all(GROUP) })),
        ("GET", [id], "") => world.get(GROUP, id),
        ("POST", [], "") => create(world, GROUP, call.body),
        ("PUT", [id], "attach" | "detach") => world.link(GROUP, id, call),
        ("POST", [id, "rules"], "") => add_rule(world, id, call.body),
        ("DELETE", [id, "rules", rule], "") => {
            let rule = world
                .get(GROUP, id)?
                .list("rules")
                .iter()
                .find(|it| it.id() == *rule)
                .cloned()
                .ok_or(Refusal::NotFound)?;
            world.change("delete-rule", GROUP, id, move |group| {
                group["rules"].as_array_mut().unwrap().retain(|it| *it != rule)
            })
        }
        ("DELETE", [id], "") => {
            let mut rules = world.all(GROUP).iter().flat_map(|group| group.list("rules"));
            ensure_free(rules.any(|rule| rule[GROUP].id() == *id), "a rule names the group")?;
            delete(world, GROUP, id)
        }
        _ => Err(Refusal::NoRoute),
    }
}

pub fn anti_affinity_group(world: &mut World, call: Call) -> Answer {
    match (call.method, call.path) {
        ("GET", []) => Ok(json!({ "anti-affinity-groups": world.all("anti-affinity-group") })),
        ("POST", []) => create(world, "anti-affinity-group", call.body),
        ("DELETE", [id]) => delete(world, "anti-affinity-group", id),
        _ => Err(Refusal::NoRoute),
    }
}

fn create(world: &mut World, collection: &'static str, body: &Value) -> Answer {
    ensure_free(world.all(collection).iter().any(|it| it["name"] == body["name"]), "the name is taken")?;
    world.create(collection, body.clone())
}

fn delete(world: &mut World, collection: &'static str, id: &str) -> Answer {
    ensure_free(world.instances_with(&format!("{collection}s"), id).next().is_some(), "the group has instances")?;
    world.delete(collection, id)
}

fn add_rule(world: &mut World, group: &str, body: &Value) -> Answer {
    let peer = &body[GROUP];
    ensure(peer.is_null() != body["network"].is_null(), "a rule has a network or a group")?;
    let is_known = *peer == json!({ "name": PROBES, "visibility": "public" }) || world.get(GROUP, peer.id()).is_ok();
    ensure(peer.is_null() || is_known, "there is no such group")?;
    ensure(
        matches!(body.text("protocol"), "tcp" | "udp") == body.get("start-port").is_some(),
        "TCP and UDP have ports",
    )?;
    let is_same = |rule: &Value| merged(body.clone(), &json!({ "id": rule.id() })) == *rule;
    ensure_free(world.get(GROUP, group)?.list("rules").iter().any(is_same), "the rule exists")?;
    let rule = merged(body.clone(), &json!({ "id": world.new_id() }));
    world.change("add-rule", GROUP, group, |group| {
        group["rules"] = group.list("rules").iter().cloned().chain([rule]).collect()
    })
}
