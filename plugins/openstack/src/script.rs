//! A stand-in for the host in tests: it expects exactly the requests that it was given, in order.

use std::cell::RefCell;
use std::collections::VecDeque;

use rke2w_sdk::http::{HttpError, Request, Response, Transport};
use serde_json::Value;

use crate::api::{Api, Session};

pub const ORIGIN: &str = "https://cloud.test";

#[derive(Default)]
pub struct Script {
    expected: RefCell<VecDeque<(String, Response)>>,
    sent: RefCell<Vec<Request>>,
}

impl Script {
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers a request such as `GET /compute/limits`. A text is sent as it is.
    pub fn on(mut self, request: &str, status: u16, body: Value) -> Self {
        let response = Response {
            status,
            headers: Vec::new(),
            body: body.as_str().map_or(body.to_string(), str::to_owned).into_bytes(),
        };
        self.expected.get_mut().push_back((request.into(), response));
        self
    }

    /// Adds a header to the last answer.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let (_, response) = self.expected.get_mut().back_mut().unwrap();
        response.headers.push((name.into(), value.into()));
        self
    }

    pub fn api(&self) -> Api<'_> {
        let url = |service| Some(format!("{ORIGIN}/{service}"));
        let session = Session {
            token: "session-token".into(),
            user_id: "user".into(),
            project_id: "project".into(),
            region: "dc3-a".into(),
            is_application_credential: false,
            identity: format!("{ORIGIN}/identity"),
            compute: url("compute"),
            network: url("network"),
            volume: url("volume"),
            image: url("image"),
            load_balancer: url("octavia"),
            object_store: url("swift/v1/AUTH_project"),
        };
        Api::new(self, session)
    }

    pub fn request(&self, index: usize) -> Request {
        self.sent.borrow()[index].clone()
    }

    pub fn body(&self, index: usize) -> Value {
        serde_json::from_slice(&self.request(index).body.unwrap()).unwrap()
    }
}

impl Transport for Script {
    fn send(&self, request: &Request) -> Result<Response, HttpError> {
        let line = format!("{} {}", request.method, request.url.strip_prefix(ORIGIN).unwrap());
        let (expected, response) = self.expected.borrow_mut().pop_front().expect(&line);
        assert_eq!(line, expected);
        self.sent.borrow_mut().push(request.clone());
        Ok(response)
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.expected.get_mut().front().map(|(line, _)| line), None);
        }
    }
}
