//! Requests, paging and errors. Nothing here waits or retries: the engine does that, based on an error's kind.

use rke2w_sdk::driver::Deletion;
use rke2w_sdk::http::{Repeat, Request, Response, Transport, escape};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What the engine keeps for the driver between calls.
#[derive(Deserialize)]
pub struct Access {
    pub url: String,
    pub token: String,
}

pub struct Api<'a> {
    transport: &'a dyn Transport,
    pub access: Access,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    next: Option<String>,
}

impl<'a> Api<'a> {
    pub fn resume(transport: &'a dyn Transport, data: &[u8]) -> Result<Self> {
        // The parser's own message could quote the token.
        let access =
            serde_json::from_slice(data).map_err(|_| Error::invalid("the login was not made by this driver"))?;
        Ok(Self { transport, access })
    }

    pub fn call<T: DeserializeOwned>(&self, method: &str, path: &str, body: Option<Value>) -> Result<T> {
        serde_json::from_slice(&self.send(method, path, body)?.body).map_err(|error| {
            // The request has taken effect even though its answer cannot be read.
            Error::new(repeat(method).when_in_doubt(), format!("cannot read the answer to {method} {path}: {error}"))
        })
    }

    /// Returns all pages, or an error. An incomplete list would make the engine create duplicates.
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let Page { mut items, mut next } = self.call("GET", path, None)?;
        while let Some(cursor) = next {
            let page: Page<T> = self.call("GET", &format!("{path}?page={}", escape(&cursor)), None)?;
            items.extend(page.items);
            next = page.next;
        }
        Ok(items)
    }

    pub fn delete(&self, path: &str, id: &str) -> Result<Deletion> {
        match self.send("DELETE", &format!("{path}/{}", escape(id)), None) {
            Ok(Response { status: 202, .. }) => Ok(Deletion::Pending),
            Ok(_) | Err(Error { kind: ErrorKind::NotFound, .. }) => Ok(Deletion::Done),
            Err(error) => Err(error),
        }
    }

    fn send(&self, method: &str, path: &str, body: Option<Value>) -> Result<Response> {
        let Access { url, token } = &self.access;
        let mut request = Request::new("api", method, format!("{url}{path}"))
            .with_header("authorization", &format!("Bearer {token}"));
        if let Some(body) = body {
            request = request.with_json(body.to_string());
        }
        let attempt = format!("cannot {method} {path}");
        let response = self.transport.send(&request).map_err(|error| error.classify(&attempt, repeat(method)))?;
        if response.is_success() {
            return Ok(response);
        }
        let failure: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let words = failure["message"].as_str().unwrap_or("no reason");
        let message = format!("{attempt}: the cloud answered {}: {words}", response.status);
        Err(match response.status {
            402 => Error::new(ErrorKind::OverQuota, message),
            _ => response.classify(message, repeat(method)),
        })
    }
}

fn repeat(method: &str) -> Repeat {
    if method == "POST" { Repeat::MakesTwin } else { Repeat::Harmless }
}
