//! Wraps the SDK's scripted host, adding JSON bodies and a session.

use rke2w_sdk::http::{HttpError, Request, Response, Transport};
use rke2w_sdk::testing;
use serde_json::Value;

use crate::api::{AddonsView, Api, Session};
use crate::roles::Role;

pub const ORIGIN: &str = "https://cloud.test";

/// The roles with these names, which spaces separate.
pub fn roles(names: &str) -> Vec<Role> {
    names.split(' ').map(|name| Role { id: format!("id-of-{name}"), name: name.into() }).collect()
}

pub struct Script(testing::Script);

impl Script {
    pub fn new() -> Self {
        Self(testing::Script::at(ORIGIN))
    }

    /// Answers a request such as `GET /compute/limits`. A text is sent as it is.
    pub fn on(self, request: &str, status: u16, body: Value) -> Self {
        Self(self.0.on(request, status, body.as_str().map_or(body.to_string(), str::to_owned)))
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn api(&self) -> Api<'_> {
        let url = |service| Some(format!("{ORIGIN}/{service}"));
        let session = Session {
            token: "session-token".into(),
            user_id: "user".into(),
            project_id: "project".into(),
            region: "dc3-a".into(),
            roles: roles("member reader"),
            credential_id: None,
            identity: format!("{ORIGIN}/identity"),
            compute: url("compute"),
            network: url("network"),
            volume: url("volume"),
            image: url("image"),
            load_balancer: url("octavia"),
            object_store: url("swift/v1/AUTH_project"),
            addons: AddonsView { interface: "public".into(), has_load_balancers: true },
        };
        Api::new(self, session)
    }

    pub fn request(&self, index: usize) -> Request {
        self.0.request(index)
    }

    pub fn body(&self, index: usize) -> Value {
        serde_json::from_slice(&self.request(index).body.unwrap()).unwrap()
    }
}

impl Transport for Script {
    fn send(&self, request: &Request) -> Result<Response, HttpError> {
        self.0.send(request)
    }
}
