//! Plants secrets, runs commands verbosely, and searches all that they print, send and leave behind.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use base64::prelude::*;
use itertools::Itertools;
use rke2w_testkit::doubles::openstack::{Fault, Listener, Reply, Request};
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::harness::{User, files_under, scene};
use crate::openstack::secrets::read_state;

/// In each of the user's secrets. It reads the same under any escaping.
const MARK: &str = "PlantedQ7x";
/// The user's own, which hold secrets by right.
const OWN_FILES: [&str; 2] = ["cluster.yaml", "registry-token"];

const BEFORE_APPLY: [&str; 3] = ["validate", "plan --offline --json", "render --out out"];
const AFTER_APPLY: [&str; 5] =
    ["plan --machines-only", "flavors", "output --json", "output --format ansible", "ssh-config"];
/// A double's machines have no SSH, so these only get as far as a login that fails. The lab runs them whole.
const OVER_SSH: [&str; 10] = [
    "status",
    "logs server-1",
    "ssh server-1",
    "kubeconfig",
    "snapshot list",
    "etcd defrag",
    "replace pool-1 --yes",
    "reboot --yes",
    "rotate token --yes",
    "restore --quorum --yes",
];

pub struct Search {
    user: User,
    /// Those to look for.
    secrets: BTreeSet<String>,
    places: BTreeMap<String, Vec<u8>>,
}

fn secret(name: &str) -> String {
    format!("$a #;\"'\\`é {MARK}-{name}")
}

impl Search {
    /// Gives the user's cluster a secret in each of the ways that there are.
    pub fn plant(mut user: User, login_secret: &str) -> Self {
        user.set("REGISTRY_PASSWORD", secret("password"));
        user.write("registry-token", &secret("token"));
        user.write("app.yaml", "apiVersion: v1\nkind: Secret\nmetadata: { name: app }\nstringData: { a: '${A}' }\n");
        user.edit(|cluster| {
            cluster["proxy"] = json!({ "url": format!("http://me:{MARK}-proxy@proxy.example:3128") });
            cluster["manifests"] = json!([{ "path": "app.yaml", "values": { "A": { "env": "REGISTRY_PASSWORD" } } }]);
            cluster["registries"]["configs"] = json!({
                "a.example": { "auth": { "username": "me", "password": secret("literal") } },
                "b.example": { "auth": { "username": "me", "password": { "env": "REGISTRY_PASSWORD" } } },
                "c.example": { "auth": { "token": { "file": "registry-token" } } },
            });
        });
        Self { user, secrets: [MARK, login_secret].map(str::to_owned).into(), places: BTreeMap::new() }
    }

    #[track_caller]
    fn run(&mut self, command: &str, code: i32) -> String {
        let text = self.user.run(&format!("--verbose {command}")).exits(code).text();
        self.look_in(&format!("the output of `{command}`"), &text);
        text
    }

    pub fn look_in(&mut self, place: &str, bytes: impl AsRef<[u8]>) {
        self.places.entry(place.to_owned()).or_default().extend(bytes.as_ref().iter().chain(b"\n"));
    }

    pub fn look_in_request(&mut self, request: &Request) {
        let line = request.line();
        self.look_in(&format!("the cloud, at {line}"), [line.as_bytes(), b" ", &request.bytes].concat());
    }

    fn look_for(&mut self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.extend(secrets);
    }

    /// Builds the cluster. The cloud must refuse a part of it once.
    pub fn build(&mut self) {
        BEFORE_APPLY.iter().for_each(|command| drop(self.run(command, 0)));
        self.run("apply --machines-only --yes --json", 1);
        self.run("apply --machines-only --yes", 0);
        AFTER_APPLY.iter().for_each(|command| drop(self.run(command, 0)));

        let state = read_state(&self.user);
        // The applied settings have the secrets that nodes get.
        let is_stored = |secret: &String| state.to_string().contains(secret);
        assert!(!self.secrets.iter().filter(|it| *it != MARK).any(is_stored), "the state has the user's login");
        let own = secrets_in(&state);
        assert!(own.len() >= 4, "the state has two tokens, the nodes' secret and an SSH key");
        self.look_for(own);
        self.look_in_files();
    }

    pub fn destroy(&mut self) {
        self.run("destroy --machines-only --yes", 0);
        self.look_in_files();
    }

    /// Has `variable` lead to a server that refuses each request and quotes it, as a careless proxy does.
    pub fn meet_an_echo(&mut self, variable: &str, commands: &[&str]) {
        let mut listener = Listener::plain();
        listener.serve(|request| {
            let (login, body) = (request.header("authorization"), String::from_utf8_lossy(&request.bytes));
            let message = format!("cannot make sense of {login:?} {body}");
            Reply::json(403, &json!({ "message": message, "error": { "message": message } }))
        });
        self.user.set(variable, &listener.url);
        for command in ["plan --machines-only --json"].iter().chain(commands) {
            let output = self.run(command, 1);
            assert!(output.contains("cannot make sense of"), "`{command}` does not show the answer:\n{output}");
        }
    }

    fn look_in_files(&mut self) {
        for (path, bytes) in [self.user.folder(), self.user.home()].iter().flat_map(|folder| files_under(folder)) {
            if !OWN_FILES.contains(&path.as_str()) {
                self.look_in(&path, bytes);
            }
        }
    }

    #[track_caller]
    pub fn finds_nothing(self) {
        let mut has_seen_user_data = false;
        for (place, bytes) in &self.places {
            let text = readings(bytes, 3);
            assert_eq!(self.secrets.iter().find(|secret| text.contains(*secret)), None, "in {place}");
            has_seen_user_data |= place.starts_with("the cloud") && text.contains("#cloud-config");
        }
        assert!(has_seen_user_data);
    }
}

/// All but the nodes' host keys, of which user-data holds the single-use ones.
fn secrets_in(state: &Value) -> Vec<String> {
    let of_field = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) if name.ends_with("token") || name.ends_with("secret") => vec![text.to_owned()],
        // The first lines are the same in each, and the public key follows.
        Some(key) if name == "private" => vec![key.lines().nth(4).unwrap().to_owned()],
        _ if name == "host_key" => Vec::new(),
        _ => secrets_in(value),
    };
    let items = state.as_array().into_iter().flatten().flat_map(secrets_in);
    state.as_object().into_iter().flatten().flat_map(of_field).chain(items).collect()
}

/// The text, and what any base64, gzip and URL encoding in it give, down to `depth` layers.
fn readings(bytes: &[u8], depth: usize) -> String {
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    if depth == 0 {
        return text;
    }
    let unescaped = form_urlencoded::parse(text.as_bytes()).map(|(name, value)| format!("{name}={value}")).join("&");
    let runs = [&text, &unescaped].map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)));
    let runs = runs.into_iter().flatten().filter(|run| run.len() >= 12).unique();
    let shifted = runs.flat_map(|run| (0..4).map(|shift| &run[shift..]));
    let decoded = shifted.flat_map(|run| BASE64_STANDARD.decode(format!("{run}{}", "A".repeat(4 - run.len() % 4))));
    let unpacked = bytes.windows(3).positions(|it| it == b"\x1f\x8b\x08").map(|at| {
        let mut plain = Vec::new();
        _ = flate2::read::GzDecoder::new(&bytes[at..]).read_to_end(&mut plain);
        plain
    });
    let inner = decoded.chain(unpacked).map(|inner| readings(&inner, depth - 1)).join("\n");
    [text, unescaped, inner].join("\n")
}

#[test]
fn the_search_sees_through_each_encoding() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(format!("content: {}", BASE64_STANDARD.encode(format!("a{MARK}"))).as_bytes()).unwrap();
    let packed = format!("data=x{}", BASE64_STANDARD.encode(packer.finish().unwrap()));
    for hidden in [MARK.bytes().map(|byte| format!("%{byte:02X}")).join(""), packed] {
        assert!(!hidden.contains(MARK) && readings(hidden.as_bytes(), 3).contains(MARK), "{hidden}");
    }
}

#[test]
fn no_secret_leaks_on_openstack() {
    let (cloud, api, mut user) = scene();
    cloud.operate(|world| world.set_password("demo", &secret("login")));
    user.set("OS_PASSWORD", secret("login"));
    let mut search = Search::plant(user, MARK);
    cloud.inject(Fault::refuse("POST", "/servers", 400));
    search.build();
    search.look_in("the cloud", api.inventory().text());
    search.destroy();
    // Keystone must be told the password, and the S3 key that it is to keep.
    for request in cloud.take_requests().iter().filter(|it| !it.is_login() && !it.is("POST", "/v3/credentials")) {
        search.look_for(request.header("x-auth-token").map(str::to_owned));
        search.look_in_request(request);
    }
    search.meet_an_echo("OS_AUTH_URL", &OVER_SSH);
    search.finds_nothing();
}

#[test]
fn a_mistake_beside_a_secret_does_not_show_it() {
    let (_cloud, _, user) = scene();
    let clean = std::fs::read_to_string(user.folder().join("cluster.yaml")).unwrap();
    for login in [
        format!("clouds:\n  a:\n    auth:\n      password: {MARK}: a\n"),
        format!("clouds:\n  a:\n    auth: {{ password: *{MARK} }}\n"),
        format!("clouds:\n  a:\n    auth: {{ password: !{MARK}! }}\n"),
        format!("export OS_PASSWORD='{MARK}\n"),
    ] {
        user.write("login", &login);
        user.run("plan --machines-only --verbose --credentials login").fails().says("login:").never_says(MARK);
    }
    let secrets = ["*@", "!@", "!@!a", "&@", "'@", "a: @", "[@]", "{ @ }", "\"\\q@\"", "a\n    @: b"];
    for secret in secrets.map(|written| written.replace('@', MARK)) {
        user.write("cluster.yaml", &format!("{clean}cloud_credential:\n  id: a\n  secret: {secret}\n"));
        user.run("validate --verbose --json").fails().says("cluster.yaml:").never_says(MARK);
    }
}
