//! Keystone's `/v3/credentials`, for the EC2 credentials that S3 clients sign with.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::http::{Answer, Refusal, Request, no_body, refuse, reply};
use super::keystone::{Caller, forbidden};
use super::world::{World, shown};
use crate::json::{Fields, merged};

const TABLE: &str = "credentials";

pub fn answer(world: &mut World, request: &Request, caller: &Caller, path: &[&str]) -> Answer {
    match (request.method.as_str(), path) {
        // A project member gets their own credentials, including the secrets.
        ("GET", []) => {
            let mut own = world.select(TABLE, "user_id", &caller.user);
            own.retain(|row| request.query().iter().all(|(key, value)| row[key] == **value));
            let own: Value = own.into_iter().map(shown).collect();
            reply(200, json!({ TABLE: own, "links": { "previous": null, "next": null } }))
        }
        ("POST", []) => create(world, caller, &request.body["credential"]),
        ("DELETE", [id]) => {
            // A missing credential has no owner, so the policy forbids deleting it too.
            if world.find(TABLE, "id", id).is_none_or(|row| row["user_id"] != caller.user) {
                return forbidden("identity:delete_credential");
            }
            world.remove(TABLE, "id", id);
            no_body(204)
        }
        _ => Err(Refusal::unknown_route()),
    }
}

fn create(world: &mut World, caller: &Caller, wanted: &Value) -> Answer {
    if wanted["type"] != "ec2" {
        return Err(Refusal::unknown_route());
    }
    if world.s3_keys_forbidden || wanted["user_id"] != caller.user {
        return forbidden("identity:create_credential");
    }
    if wanted.text("project_id").is_empty() {
        return refuse(400, "Bad Request", format!("{wanted} is not valid under any of the given schemas"));
    }
    let blob: Value = serde_json::from_str(wanted.text("blob")).unwrap_or_default();
    let Some(access) = blob["access"].as_str() else { return refuse(400, "Bad Request", "Invalid blob in credential") };
    let id = hex::encode(Sha256::digest(access));
    if world.find(TABLE, "id", &id).is_some() {
        return refuse(409, "Conflict", "Conflict occurred attempting to store credential - Duplicate entry.");
    }
    let row = merged(json!({ "id": id, "_access": access, "_secret": blob["secret"] }), wanted);
    reply(201, json!({ "credential": shown(world.insert(TABLE, row)) }))
}

impl World {
    /// All users' access key IDs, each with its secret, oldest first.
    pub fn s3_keys(&self) -> Vec<(String, String)> {
        self.rows(TABLE).iter().map(|row| (row.text("_access").into(), row.text("_secret").into())).collect()
    }
}
