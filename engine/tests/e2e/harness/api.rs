//! The tests' own OpenStack client. It shares no code with the driver, and serves for the double and the lab.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;
use rke2w_testkit::doubles::openstack::{Double, TEST_AGENT, cryptography};
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

/// All that a project can hold: each kind, and where it is listed.
const LISTINGS: [(&str, &str); 13] = [
    ("servers", "nova/servers/detail"),
    ("server_groups", "nova/os-server-groups"),
    ("keypairs", "nova/os-keypairs"),
    ("volumes", "cinder/volumes/detail"),
    ("networks", "neutron/networks"),
    ("subnets", "neutron/subnets"),
    ("routers", "neutron/routers"),
    ("ports", "neutron/ports"),
    ("floatingips", "neutron/floatingips"),
    ("security_groups", "neutron/security-groups"),
    ("security_group_rules", "neutron/security-group-rules"),
    ("loadbalancers", "octavia/lbaas/loadbalancers"),
    ("application_credentials", "user/application_credentials"),
];

pub struct Login {
    pub url: String,
    pub user: String,
    pub password: String,
    pub project: String,
}

impl Login {
    pub fn to(cloud: &Double, account: &str) -> Self {
        let (url, password) = (format!("{}/v3", cloud.url), format!("{account}-password"));
        Self { url, user: account.into(), password, project: account.into() }
    }
}

/// A path starts with its service: `nova/`, `neutron/`, `cinder/`, `glance/`, `keystone/`, or `user/`
/// for the user's own part of Keystone.
pub struct Api {
    pub project_id: String,
    pub token: String,
    roots: BTreeMap<&'static str, String>,
    client: Client,
}

impl Api {
    pub fn new(login: &Login) -> Self {
        // This fails if another test was first.
        drop(cryptography().install_default());
        let client =
            Client::builder().no_proxy().user_agent(TEST_AGENT).timeout(Duration::from_mins(2)).build().unwrap();
        let domain = json!({ "name": "Default" });
        let user = json!({ "name": login.user, "password": login.password, "domain": domain });
        let auth = json!({ "auth": {
            "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": { "name": login.project, "domain": domain } },
        } });
        let reply = client.post(format!("{}/auth/tokens", login.url)).json(&auth).send().unwrap();
        let reply = reply.error_for_status().unwrap();
        let token = reply.headers()["x-subject-token"].to_str().unwrap().to_owned();
        let body = &reply.json::<Value>().unwrap()["token"];
        let endpoint = |kind: &str| {
            let service = body.list("catalog").iter().find(|service| service["type"] == kind).unwrap();
            service.list("endpoints").iter().find(|endpoint| endpoint["interface"] == "public").unwrap().text("url")
        };
        let roots = BTreeMap::from([
            ("keystone", login.url.clone()),
            ("user", format!("{}/users/{}", login.url, body["user"].id())),
            ("nova", endpoint("compute").into()),
            ("cinder", endpoint("volumev3").into()),
            ("neutron", format!("{}/v2.0", endpoint("network"))),
            ("octavia", format!("{}/v2", endpoint("load-balancer"))),
            ("glance", format!("{}/v2", endpoint("image"))),
        ]);
        Self { project_id: body["project"].id().into(), token, roots, client }
    }

    /// Logs in another way.
    pub fn token_for(&self, auth: &Value) -> String {
        let request =
            self.client.post(format!("{}/auth/tokens", self.roots["keystone"])).json(&json!({ "auth": auth }));
        request.send().unwrap().headers()["x-subject-token"].to_str().unwrap().to_owned()
    }

    /// The status and the body. Nova is asked for microversion 2.67.
    pub fn send(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.send_as(path.starts_with("nova/").then_some("compute 2.67"), method, path, body)
    }

    pub fn send_as(&self, microversion: Option<&str>, method: &str, path: &str, body: Value) -> (u16, Value) {
        let (service, path) = path.split_once('/').unwrap();
        let url = format!("{}/{path}", self.roots[service]);
        let mut request = self.client.request(method.parse().unwrap(), url).header("x-auth-token", &self.token);
        if let Some(microversion) = microversion {
            request = request.header("openstack-api-version", microversion);
        }
        if !body.is_null() {
            request = request.json(&body);
        }
        let reply = request.header("accept", "application/json").send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.send(method, path, body);
        assert!(status < 300, "{method} {path} answered {status}: {reply}");
        reply
    }

    /// Sends `{member: fields}`, and returns the reply's `member`.
    #[track_caller]
    pub fn create(&self, path: &str, member: &str, fields: Value) -> Value {
        self.must("POST", path, json!({ member: fields }))[member].take()
    }

    #[track_caller]
    pub fn delete(&self, path: &str, object: &Value) {
        self.must("DELETE", &format!("{path}/{}", object.id()), Value::Null);
    }

    pub fn list(&self, path: &str, member: &str) -> Vec<Value> {
        let mut page = self.must("GET", path, Value::Null);
        let mut rows = page.list(member).to_vec();
        while page.get("next").is_some() || page.list(&format!("{member}_links")).iter().any(|it| it["rel"] == "next") {
            page = self.must("GET", &format!("{path}?marker={}", rows.last().unwrap().id()), Value::Null);
            rows.extend_from_slice(page.list(member));
        }
        rows
    }

    #[track_caller]
    pub fn named(&self, path: &str, member: &str, name: &str) -> Value {
        self.list(path, member).into_iter().find(|row| row["name"] == name).expect(name)
    }

    pub fn application_credential(&self, name: &str) -> Value {
        self.create("user/application_credentials", "application_credential", json!({ "name": name }))
    }

    /// What the project holds, once the cloud has ended the work that it does after answering.
    pub fn inventory(&self) -> Inventory {
        let deadline = Instant::now() + Duration::from_mins(3);
        let is_busy = |row: &Value| {
            !row["OS-EXT-STS:task_state"].is_null()
                || ["BUILD", "creating", "deleting", "attaching", "detaching"].contains(&row.text("status"))
        };
        loop {
            let inventory = self.snapshot();
            let Some(busy) = inventory.0.values().flatten().find(|row| is_busy(row)) else { return inventory };
            assert!(Instant::now() < deadline, "the cloud is still busy with {busy}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// What the project holds at this moment.
    pub fn snapshot(&self) -> Inventory {
        let list = |(kind, path)| (kind, self.list(path, kind).into_iter().map(with_lists_sorted).collect());
        Inventory(LISTINGS.into_iter().map(list).collect())
    }
}

/// The lists inside an object, such as a group's rules, come in no steady order.
fn with_lists_sorted(mut row: Value) -> Value {
    for list in row.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut) {
        list.sort_by_key(Value::to_string);
    }
    row
}

pub struct Inventory(BTreeMap<&'static str, Vec<Value>>);

impl std::ops::Index<&str> for Inventory {
    type Output = [Value];

    fn index(&self, kind: &str) -> &[Value] {
        &self.0[kind]
    }
}

impl Inventory {
    /// What was not there `before`.
    pub fn since(&self, before: &Self) -> Self {
        let mut new = self.0.clone();
        for (kind, rows) in &mut new {
            rows.retain(|row| before[kind].iter().all(|old| old["id"] != row["id"]));
        }
        Self(new)
    }

    pub fn counts(&self) -> BTreeMap<&str, usize> {
        self.0.iter().map(|(kind, rows)| (*kind, rows.len())).collect()
    }

    #[track_caller]
    pub fn named(&self, kind: &str, name: &str) -> &Value {
        self[kind].iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("none of the {kind} is {name}"))
    }

    #[track_caller]
    pub fn port_of(&self, node: &str) -> &Value {
        let server = self.named("servers", node);
        self["ports"].iter().find(|port| port["device_id"] == server["id"]).expect("a server has a port")
    }

    /// Nothing was added, removed or changed.
    #[track_caller]
    pub fn assert_same_as(&self, before: &Self) {
        let only_in = |these: &Self, those: &Self| -> Vec<String> {
            let rows = these.0.iter().flat_map(|(kind, rows)| rows.iter().map(move |row| (kind, row)));
            rows.filter(|(kind, row)| !those[kind].contains(row)).map(|(kind, row)| format!("{kind}: {row}")).collect()
        };
        let (now, then) = (only_in(self, before), only_in(before, self));
        assert!(now.is_empty() && then.is_empty(), "only now:\n{}\nonly before:\n{}", now.join("\n"), then.join("\n"));
    }

    pub fn text(&self) -> String {
        json!(self.0).to_string()
    }
}
