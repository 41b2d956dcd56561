//! Identity v3: tokens, the catalog and application credentials.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::ec2;
use super::http::{Answer, Refusal, Reply, Request, no_body, refuse, reply};
use super::seed::REGION;
use super::world::{World, shown};
use crate::json::{Fields, merged};

const CREDENTIALS: &str = "application_credentials";

/// Whom a token stands for.
pub struct Caller {
    pub user: String,
    pub project: String,
    restricted: bool,
    roles: Vec<Value>,
}

impl Caller {
    pub fn has_role(&self, name: &str) -> bool {
        self.roles.iter().any(|role| role["name"] == name)
    }
}

pub fn caller(world: &World, request: &Request) -> Result<Caller, Refusal> {
    let Some(token) = world.find("tokens", "id", request.header("x-auth-token").unwrap_or_default()) else {
        return unauthorized();
    };
    let (restricted, roles) = (token["restricted"] == true, token.list("roles").to_vec());
    Ok(Caller { user: token.text("user").into(), project: token.text("project").into(), restricted, roles })
}

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    let links = json!([{ "rel": "self", "href": format!("{}/v3/", world.url) }]);
    let version = json!({ "id": "v3.14", "status": "stable", "links": links });
    match (request.method.as_str(), path) {
        ("GET", []) => reply(300, json!({ "versions": { "values": [version] } })),
        ("GET", ["v3"]) => reply(200, json!({ "version": version })),
        ("POST", ["v3", "auth", "tokens"]) => log_in(world, &request.body["auth"]),
        ("GET", ["v3", "auth", "tokens"]) => validate(world, request),
        ("GET", ["v3", "projects"]) => forbidden("identity:list_projects"),
        (_, ["v3", "credentials", rest @ ..]) => ec2::answer(world, request, &caller(world, request)?, rest),
        (_, ["v3", "users", user, CREDENTIALS, rest @ ..]) => {
            let caller = caller(world, request)?;
            if caller.user != *user {
                return forbidden("identity:list_application_credentials");
            }
            credentials(world, request, &caller, rest)
        }
        _ => Err(Refusal::unknown_route()),
    }
}

/// A member may validate only their own tokens.
fn validate(world: &World, request: &Request) -> Answer {
    let caller = caller(world, request)?;
    match world.find("tokens", "id", request.header("x-subject-token").unwrap_or_default()) {
        Some(token) if token["user"] == caller.user => {
            reply(200, json!({ "token": { "user": { "id": caller.user }, "roles": token["roles"] } }))
        }
        Some(_) => forbidden("identity:validate_token"),
        None => refuse(404, "Not Found", "Failed to validate token"),
    }
}

fn log_in(world: &mut World, auth: &Value) -> Answer {
    let identity = &auth["identity"];
    let method = identity["methods"][0].as_str().unwrap_or_default();
    let proof = &identity[method];
    let mut credential = None;
    let user = match method {
        "password" => {
            named(world, "users", "user", &proof["user"])?.filter(|user| user["_password"] == proof["user"]["password"])
        }
        "token" => {
            let Some(token) = world.find("tokens", "id", proof.id()) else {
                return refuse(404, "Not Found", "Failed to validate token");
            };
            world.find("users", "id", token.text("user"))
        }
        "application_credential" => {
            let found = credential.insert(check_credential(world, proof, auth.get("scope"))?);
            world.find("users", "id", found.text("user_id"))
        }
        _ => None,
    };
    let Some(user) = user else { return unauthorized() };
    if world.needs_second_factor && method == "password" {
        let receipt = json!({ "methods": [method], "user": shown(user) });
        return reply(401, json!({ "receipt": receipt, "required_auth_methods": [["password", "totp"]] }));
    }

    let project = match (&credential, auth["scope"].get("project")) {
        (Some(credential), _) => world.find("projects", "id", credential.text("project_id")),
        (None, Some(scope)) => match named(world, "projects", "project", scope)? {
            Some(project) if project["id"] == user["_project"] => Some(project),
            _ => return unauthorized(),
        },
        (None, None) => None,
    };
    Ok(issue_token(world, method, user, project, credential))
}

/// The user or project with this ID, or else with this name in this domain.
fn named(world: &World, table: &str, noun: &str, reference: &Value) -> Result<Option<Value>, Refusal> {
    if reference.get("id").is_some() {
        return Ok(world.find(table, "id", reference.id()));
    }
    let Some(domain) = reference.get("domain") else {
        return refuse(400, "Bad Request", format!("Expecting to find domain in {noun}."));
    };
    let key = if domain.get("id").is_some() { "id" } else { "name" };
    Ok(world.find(table, "name", reference.text("name")).filter(|row| row["domain"][key] == domain[key]))
}

fn check_credential(world: &World, proof: &Value, scope: Option<&Value>) -> Result<Value, Refusal> {
    let credential = if proof.get("id").is_some() {
        world.find(CREDENTIALS, "id", proof.id())
    } else {
        let Some(user) = named(world, "users", "user", &proof["user"])? else { return unauthorized() };
        world.select(CREDENTIALS, "user_id", user.id()).into_iter().find(|row| row["name"] == proof["name"])
    };
    match credential {
        None => no_such_credential(proof.id()),
        Some(credential) if credential["_secret"] != proof["secret"] => unauthorized(),
        Some(_) if scope.is_some() => refuse(
            401,
            "Unauthorized",
            "Error authenticating with application credential: Application credentials cannot request a scope.",
        ),
        Some(credential) => Ok(credential),
    }
}

fn issue_token(world: &mut World, method: &str, user: Value, project: Option<Value>, by: Option<Value>) -> Reply {
    let stamp = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
    let now = Timestamp::now();
    let roles = by.as_ref().map_or(&user["_roles"], |credential| &credential["roles"]).clone();
    let mut token = json!({
        "methods": [method], "user": shown(user),
        "issued_at": stamp(now), "expires_at": stamp(now + SignedDuration::from_hours(1)),
    });
    if let Some(project) = project {
        token["catalog"] = catalog(world, project.id());
        token["roles"] = roles;
        token["project"] = shown(project);
    }
    if let Some(credential) = by {
        let restricted = credential["unrestricted"] != true;
        token["application_credential"] =
            json!({ "id": credential["id"], "name": credential["name"], "restricted": restricted });
    }
    let id = format!("gAAAAA{}", world.new_hex());
    let credential = &token["application_credential"];
    let row = json!({
        "id": id, "user": token["user"]["id"], "project": token["project"]["id"],
        "credential": credential["id"], "restricted": credential["restricted"], "roles": token["roles"],
    });
    world.insert("tokens", row);
    let mut reply = Reply::json(201, &json!({ "token": token }));
    reply.headers.push(("x-subject-token".into(), id));
    reply
}

fn catalog(world: &World, project: &str) -> Value {
    let url = &world.url;
    let services = [
        ("neutron", "network", "/network".to_owned()),
        ("cinderv3", "volumev3", format!("/volume/v3/{project}")),
        ("keystone", "identity", "/v3".to_owned()),
        ("nova", "compute", "/compute/v2.1".to_owned()),
        ("glance", "image", "/image".to_owned()),
        ("octavia", "load-balancer", "/load-balancer".to_owned()),
        ("swift", "object-store", format!("/object/v1/AUTH_{project}")),
    ];
    let entry = |(name, kind, path): (&str, &str, String)| {
        let endpoints = [("admin", "/admin"), ("internal", "/internal"), ("public", "")].map(|(interface, prefix)| {
            json!({
                "id": format!("{name}-{interface}"), "interface": interface, "region": REGION, "region_id": REGION,
                "url": format!("{url}{prefix}{path}"),
            })
        });
        json!({ "id": name, "name": name, "type": kind, "endpoints": endpoints })
    };
    services.into_iter().filter(|(_, kind, _)| !world.missing_services.contains(kind)).map(entry).collect()
}

fn credentials(world: &mut World, request: &Request, caller: &Caller, path: &[&str]) -> Answer {
    let mut own = world.select(CREDENTIALS, "user_id", &caller.user);
    match (request.method.as_str(), path) {
        ("GET", []) => {
            own.retain(|row| request.parameter("name").is_none_or(|name| row["name"] == *name));
            let own: Value = own.into_iter().map(shown).collect();
            reply(200, json!({ CREDENTIALS: own, "links": { "previous": null, "next": null } }))
        }
        ("POST" | "DELETE", _) if caller.restricted => forbidden(
            "Using method 'application_credential' is not allowed for managing additional application credentials.",
        ),
        ("POST", []) if world.credentials_forbidden => forbidden("identity:create_application_credential"),
        ("POST", []) => create_credential(world, caller, &request.body["application_credential"], &own),
        (method @ ("GET" | "DELETE"), [id]) => {
            let Some(credential) = own.into_iter().find(|row| row["id"] == *id) else { return no_such_credential(id) };
            if method == "GET" {
                return reply(200, json!({ "application_credential": shown(credential) }));
            }
            world.remove(CREDENTIALS, "id", id);
            world.remove("tokens", "credential", id);
            no_body(204)
        }
        _ => Err(Refusal::unknown_route()),
    }
}

fn create_credential(world: &mut World, caller: &Caller, wanted: &Value, own: &[Value]) -> Answer {
    let name = wanted.text("name");
    if name.is_empty() {
        return refuse(400, "Bad Request", "'name' is a required property");
    }
    if own.iter().any(|row| row["name"] == name) {
        let cause = "Conflict occurred attempting to store application_credential";
        return refuse(409, "Conflict", format!("{cause} - Duplicate entry found with name {name}."));
    }
    // With no roles named, it gets all. As in the lab, it does not get those that the named ones imply.
    let is_same = |named: &Value, held: &Value| named["id"] == held["id"] || named["name"] == held["name"];
    let named = wanted.list("roles");
    if !named.iter().all(|role| caller.roles.iter().any(|held| is_same(role, held))) {
        return refuse(400, "Bad Request", "Cannot create an application credential with unassigned role");
    }
    let mut roles = caller.roles.clone();
    roles.retain(|held| named.is_empty() || named.iter().any(|role| is_same(role, held)));
    let secret = wanted["secret"].as_str().map_or_else(|| world.new_hex(), String::from);
    let row = json!({
        "id": world.new_hex(), "name": name, "description": wanted["description"], "expires_at": wanted["expires_at"],
        "unrestricted": wanted["unrestricted"], "user_id": caller.user, "project_id": caller.project, "_secret": secret,
        "roles": roles,
    });
    let credential = merged(shown(world.insert(CREDENTIALS, row)), &json!({ "secret": secret }));
    reply(201, json!({ "application_credential": credential }))
}

fn unauthorized<T>() -> Result<T, Refusal> {
    refuse(401, "Unauthorized", "The request you have made requires authentication.")
}

pub fn forbidden(action: &str) -> Answer {
    refuse(403, "Forbidden", format!("You are not authorized to perform the requested action: {action}."))
}

fn no_such_credential<T>(id: &str) -> Result<T, Refusal> {
    refuse(404, "Not Found", format!("Could not find Application Credential: {id}."))
}
