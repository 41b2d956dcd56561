//! Key pairs, which belong to a user and go by their names.

use serde_json::{Value, json};

use super::{bad_request, check_keys};
use crate::doubles::openstack::http::{Answer, Refusal, Request, no_body, refuse, reply};
use crate::doubles::openstack::keystone::Caller;
use crate::doubles::openstack::world::World;
use crate::json::Fields;

const TABLE: &str = "keypairs";

pub fn of(world: &World, caller: &Caller) -> Vec<Value> {
    world.select(TABLE, "user_id", &caller.user)
}

pub fn answer(world: &mut World, request: &Request, caller: &Caller, path: &[&str]) -> Answer {
    let own = of(world, caller);
    match (request.method.as_str(), path) {
        ("GET", []) => {
            // The paging marker is a key pair's name.
            let rows = own.iter().map(|pair| json!({ "id": pair["name"], "keypair": show(pair) })).collect();
            let mut page = request.page(rows, usize::MAX, world.page_size)?;
            page.rows = page.rows.iter().map(|row| json!({ "keypair": row["keypair"] })).collect();
            page.with_links(&world.url, TABLE)
        }
        ("POST", []) => {
            let wanted = &request.body["keypair"];
            check_keys("keypair", wanted, "name public_key")?;
            let (name, key) = (wanted.text("name"), wanted.text("public_key"));
            if !key.starts_with("ssh-") && !key.starts_with("ecdsa-") {
                return bad_request("Keypair data is invalid: failed to generate fingerprint");
            }
            if own.iter().any(|pair| pair["name"] == name) {
                return refuse(409, "conflictingRequest", format!("Key pair '{name}' already exists."));
            }
            let pair = world.insert(TABLE, json!({ "name": name, "public_key": key, "user_id": caller.user }));
            reply(201, json!({ "keypair": show(&pair) }))
        }
        ("DELETE", [name]) => {
            let Some(pair) = own.iter().find(|pair| pair["name"] == *name) else {
                return refuse(404, "itemNotFound", format!("Keypair {name} not found for user {}", caller.user));
            };
            world.remove(TABLE, "id", pair.id());
            no_body(204)
        }
        _ => Err(Refusal::unknown_route()),
    }
}

fn show(pair: &Value) -> Value {
    json!({ "name": pair["name"], "public_key": pair["public_key"], "type": "ssh" })
}
