//! A stand-in for the host, for a driver's tests.

#![allow(clippy::expect_used, reason = "a panic is how a test fails")]

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::http::{HttpError, Request, Response, Transport};

/// Expects exactly the requests that it was given, in order, and panics on any other. When it is
/// dropped, all of them must have come.
///
/// ```
/// use rke2w_sdk::http::{Request, Transport};
/// use rke2w_sdk::testing::Script;
///
/// let cloud = Script::at("https://cloud.test").on("GET /images", 200, "[]");
/// let response = cloud.send(&Request::new("api", "GET", "https://cloud.test/images".into()));
/// assert_eq!(response.unwrap().body, b"[]");
/// ```
pub struct Script {
    origin: String,
    expected: RefCell<VecDeque<(String, Response)>>,
    sent: RefCell<Vec<Request>>,
}

impl Script {
    /// An empty script for requests whose URLs start with `origin`.
    pub fn at(origin: &str) -> Self {
        Self { origin: origin.into(), expected: RefCell::default(), sent: RefCell::default() }
    }

    /// Expects a request such as `GET /images`, and sets its answer.
    #[must_use]
    pub fn on(mut self, request: &str, status: u16, body: impl ToString) -> Self {
        let response = Response { status, headers: Vec::new(), body: body.to_string().into_bytes() };
        self.expected.get_mut().push_back((request.into(), response));
        self
    }

    /// Adds a header to the last answer.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let (_, response) = self.expected.get_mut().back_mut().expect("a header belongs to an answer");
        response.headers.push((name.into(), value.into()));
        self
    }

    /// The request that was received at this index, counted from 0.
    pub fn request(&self, index: usize) -> Request {
        self.sent.borrow()[index].clone()
    }
}

impl Transport for Script {
    fn send(&self, request: &Request) -> Result<Response, HttpError> {
        let line = format!("{} {}", request.method, request.url.strip_prefix(&self.origin).expect(&request.url));
        let (expected, response) = self.expected.borrow_mut().pop_front().expect(&line);
        assert_eq!(line, expected);
        self.sent.borrow_mut().push(request.clone());
        Ok(response)
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.expected.get_mut().front().map(|(line, _)| line), None, "a request never came");
        }
    }
}
