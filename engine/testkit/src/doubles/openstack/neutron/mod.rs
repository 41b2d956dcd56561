//! Networking v2.0: what all of its collections share.

mod groups;
mod networks;
mod ports;
mod routers;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::groups::add_default_group;
pub use self::ports::{add_service_port, remove_service_port};
use super::http::{Answer, Refusal, Request, no_body, refuse, reply, unknown_key};
use super::keystone;
use super::world::{World, shown};
use crate::json::{Fields, merged};

const LAG: Duration = Duration::from_secs(5);

type Outcome<T = ()> = Result<T, Refusal>;

/// One kind of object.
struct Collection {
    /// The singular name, which is also the name of the quota. With an `s`, it is the name of the table.
    singular: &'static str,
    /// The name in errors.
    title: &'static str,
    /// The attributes that a project member may change at any time, besides `description`. Those in `immutable` can be
    /// set only at creation.
    mutable: &'static str,
    immutable: &'static str,
    /// The other attributes that a listing can be filtered by.
    derived: &'static str,
    /// Checks the request, and stores the object.
    create: fn(&mut World, &str, &Value) -> Outcome<Value>,
    /// Checks the changes, and returns the fields to store.
    update: fn(&mut World, &Value, &Value) -> Outcome<Value>,
    /// Refuses while the object is in use, and otherwise removes what is deleted with it.
    release: fn(&mut World, &Value) -> Outcome,
}

const COLLECTIONS: [&Collection; 7] = [
    &networks::NETWORKS,
    &networks::SUBNETS,
    &ports::PORTS,
    &routers::ROUTERS,
    &routers::FLOATING_IPS,
    &groups::GROUPS,
    &groups::RULES,
];

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    if path.is_empty() {
        let links = json!([{ "rel": "self", "href": format!("{}/network/v2.0/", world.url) }]);
        return reply(200, json!({ "versions": [{ "id": "v2.0", "status": "CURRENT", "links": links }] }));
    }
    let project = &keystone::caller(world, request)?.project;
    let (name, rest) = match path {
        ["v2.0", "quotas", id, "details" | "details.json"] if id == project => return quotas(world, project),
        ["v2.0", name, rest @ ..] => (name, rest),
        _ => return Err(Refusal::unknown_route()),
    };
    let collection = COLLECTIONS.into_iter().find(|it| it.table().replace('_', "-") == *name);
    let collection = collection.ok_or_else(Refusal::unknown_route)?;
    let (table, singular, body) = (&collection.table(), collection.singular, &request.body);
    let Some((id, action)) = rest.split_first() else {
        return match request.method.as_str() {
            "GET" => match &world.late_port {
                Some((port, Some(end))) if singular == "port" && Instant::now() < *end => {
                    let mut past = world.clone();
                    past.insert(table, port.clone());
                    collection.list(&past, request, project)
                }
                _ => collection.list(world, request, project),
            },
            "POST" => collection.post(world, project, body),
            _ => Err(Refusal::unknown_route()),
        };
    };
    let row = collection.get(world, project, id)?;
    match (request.method.as_str(), action) {
        ("GET", []) => reply(200, json!({ singular: collection.show(world, row) })),
        ("PUT", []) => {
            collection.check_attributes(&body[singular], "")?;
            let fields = (collection.update)(world, &row, &body[singular])?;
            world.update(table, id, fields.clone());
            reply(200, json!({ singular: collection.show(world, merged(row, &fields)) }))
        }
        ("DELETE", []) => {
            (collection.release)(world, &row)?;
            world.remove(table, "id", id);
            if let Some((_, end)) = world.late_port.as_mut().filter(|(port, _)| port.id() == *id) {
                *end = Some(Instant::now() + LAG);
            }
            no_body(204)
        }
        ("PUT", ["tags"]) => {
            world.update(table, id, json!({ "tags": body["tags"] }));
            reply(200, body.clone())
        }
        ("PUT", ["add_router_interface"]) => routers::add_interface(world, &row, body),
        ("PUT", ["remove_router_interface"]) => routers::remove_interface(world, &row, body),
        _ => Err(Refusal::unknown_route()),
    }
}

pub fn find_subnet(world: &World, project: &str, id: &str) -> Option<Value> {
    networks::SUBNETS.get(world, project, id).ok()
}

impl Collection {
    fn table(&self) -> String {
        format!("{}s", self.singular)
    }

    /// A project sees its own objects, the shared ones, and the external networks without their subnets.
    fn visible(&self, world: &World, project: &str) -> Vec<Value> {
        let mut rows = world.rows(&self.table()).to_vec();
        rows.retain(|row| {
            row["_project"] == project || ["router:external", "shared", "_shared"].iter().any(|flag| row[flag] == true)
        });
        rows
    }

    fn get(&self, world: &World, project: &str, id: &str) -> Outcome<Value> {
        let missing =
            || refuse(404, &format!("{}NotFound", self.title), format!("{} {id} could not be found.", self.title));
        self.visible(world, project).into_iter().find(|row| row["id"] == id).map_or_else(missing, Ok)
    }

    fn show(&self, world: &World, mut row: Value) -> Value {
        match self.singular {
            "network" => {
                row["subnets"] = world.select("subnets", "network_id", row.id()).iter().map(Fields::id).collect()
            }
            "security_group" => {
                row["security_group_rules"] = groups::rules_of(world, row.id()).into_iter().map(shown).collect()
            }
            _ => {}
        }
        shown(row)
    }

    fn list(&self, world: &World, request: &Request, project: &str) -> Answer {
        let mut rows: Vec<_> = self.visible(world, project).into_iter().map(|row| self.show(world, row)).collect();
        rows.sort_by(|a, b| a.id().cmp(b.id()));
        let query = request.query();
        let values = |name: &str| -> Vec<&str> {
            query.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
        };
        let common = "id description project_id tenant_id tags";
        let filters = [common, self.mutable, self.immutable, self.derived].join(" ");
        for (key, _) in query.iter().filter(|(key, _)| !["limit", "marker", "fields"].contains(&key.as_str())) {
            if !filters.split_whitespace().any(|filter| filter == key) {
                return refuse(400, "HTTPBadRequest", format!("['{key}'] is invalid attribute for filtering"));
            }
            rows.retain(|row| values(key).iter().any(|value| matches(&row[key], value)));
        }
        let mut page = request.page(rows, usize::MAX, world.page_size)?;
        let fields = values("fields");
        for row in page.rows.iter_mut().filter(|_| !fields.is_empty()) {
            row.as_object_mut().unwrap().retain(|key, _| fields.contains(&key.as_str()));
        }
        page.with_links(&world.url, &self.table())
    }

    /// Creates one object or several, all or none.
    fn post(&self, world: &mut World, project: &str, body: &Value) -> Answer {
        let table = self.table();
        let single = body.get(self.singular);
        let wanted = single.map_or(body.list(&table), std::slice::from_ref);
        if wanted.is_empty() {
            return refuse(400, "HTTPBadRequest", format!("Unable to find '{}' in request body", self.singular));
        }
        wanted.iter().try_for_each(|one| self.check_attributes(one, self.immutable))?;
        check_quota(world, project, self.singular, wanted.len())?;
        let mut made = Vec::new();
        for one in wanted {
            let mut one = one.clone();
            if world.bulk_drops_pairs && single.is_none() {
                one.as_object_mut().unwrap().remove("allowed_address_pairs");
            }
            match (self.create)(world, project, &one) {
                Ok(row) => made.push(self.show(world, row)),
                Err(refusal) => {
                    made.iter().for_each(|row| world.remove(&table, "id", row.id()));
                    return Err(refusal);
                }
            }
        }
        reply(201, if single.is_some() { json!({ self.singular: made[0] }) } else { json!({ table: made }) })
    }

    fn check_attributes(&self, wanted: &Value, also: &str) -> Outcome {
        if let Some(key) = unknown_key(wanted, &format!("description {} {also}", self.mutable)) {
            return refuse(400, "HTTPBadRequest", format!("Attribute '{key}' is unrecognized, or not allowed here"));
        }
        match ["name", "description"].into_iter().find(|key| wanted.text(key).chars().count() > 255) {
            Some(key) => {
                refuse(400, "HTTPBadRequest", format!("Invalid input for {key}: exceeds maximum length of 255."))
            }
            None => Ok(()),
        }
    }
}

fn matches(attribute: &Value, filter: &str) -> bool {
    match (attribute, filter.split_once('=')) {
        (Value::String(text), _) => text == filter,
        (Value::Array(items), Some((key, value))) => items.iter().any(|item| item[key] == value),
        (Value::Array(items), None) => filter.split(',').all(|wanted| items.contains(&wanted.into())),
        (other, _) => other.to_string().eq_ignore_ascii_case(filter),
    }
}

/// Stores an object, with the attributes that all have.
fn store(world: &mut World, table: &str, project: &str, row: &Value) -> Value {
    let standard = json!({
        "description": "", "tags": [], "project_id": project, "tenant_id": project, "_project": project,
        "created_at": "2026-06-01T08:00:00Z",
    });
    world.insert(table, merged(standard, row))
}

fn accept_changes(_: &mut World, _: &Value, changes: &Value) -> Outcome<Value> {
    Ok(changes.clone())
}

fn check_quota(world: &World, project: &str, quota: &str, more: usize) -> Outcome {
    if world.exceeds(project, quota, (world.owned(&format!("{quota}s"), project).len() + more) as i64) {
        return refuse(409, "OverQuota", format!("Quota exceeded for resources: ['{quota}']."));
    }
    Ok(())
}

fn quotas(world: &World, project: &str) -> Answer {
    let quota = |collection: &Collection| {
        let (name, used) = (collection.singular, world.owned(&collection.table(), project).len());
        (name, json!({ "limit": world.limit(project, name), "used": used, "reserved": 0 }))
    };
    reply(200, json!({ "quota": COLLECTIONS.into_iter().map(quota).collect::<Value>() }))
}

fn forbidden<T>(rule: &str) -> Outcome<T> {
    refuse(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
}

fn invalid<T>(reason: impl std::fmt::Display) -> Outcome<T> {
    refuse(400, "InvalidInput", format!("Invalid input for operation: {reason}."))
}
