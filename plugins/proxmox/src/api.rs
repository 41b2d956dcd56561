//! Requests and their failures.

use std::collections::BTreeMap;

use rke2w_sdk::http::{HttpError, Repeat, Request, Response, Transport, escape};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const SERVICE: &str = "api";
const OWN_AUTHORITY: &str = "set PROXMOX_VE_CA_FILE to a copy of a host's /etc/pve/pve-root-ca.pem, or \
                             PROXMOX_VE_FINGERPRINT to the certificate's SHA-256";

/// What the engine keeps for the driver between calls.
#[derive(Serialize, Deserialize)]
pub struct Access {
    /// The API's URL, ending in `/api2/json`.
    pub url: String,
    /// The user's name, without the name of a token.
    pub user: String,
    pub headers: Vec<(String, String)>,
}

pub struct Api<'a> {
    pub transport: &'a dyn Transport,
    pub access: Access,
}

/// The parameters of a change.
#[derive(Default)]
pub struct Form(Vec<String>);

impl Form {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push(format!("{name}={}", escape(&value.to_string())));
        self
    }

    pub fn with_any(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |form, value| form.with(name, value))
    }
}

impl<'a> Api<'a> {
    pub fn resume(transport: &'a dyn Transport, session: &[u8]) -> Result<Self> {
        Ok(Self { transport, access: unpack(session)? })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.exchange(self.request("GET", path))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, form: Form) -> Result<T> {
        self.submit("POST", path, form)
    }

    pub fn put<T: DeserializeOwned>(&self, path: &str, form: Form) -> Result<T> {
        self.submit("PUT", path, form)
    }

    /// Any parameters must be in `path`, because Proxmox refuses a DELETE with a body.
    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.exchange(self.request("DELETE", path))
    }

    fn submit<T: DeserializeOwned>(&self, method: &str, path: &str, form: Form) -> Result<T> {
        let request = self.request(method, path).with_header("content-type", "application/x-www-form-urlencoded");
        self.exchange(Request { body: Some(form.0.join("&").into_bytes()), ..request })
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        let request = Request::new(SERVICE, method, format!("{}{path}", self.access.url));
        Request { headers: self.access.headers.clone(), ..request }
    }

    pub fn exchange<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        T::deserialize(&self.data(&request)?).map_err(|error| {
            Error::new(
                repeat(&request).when_in_doubt(),
                format!("{}: its answer is unexpected: {error}", self.attempt(&request)),
            )
        })
    }

    fn data(&self, request: &Request) -> Result<Value> {
        let attempt = self.attempt(request);
        let response = self.transport.send(request).map_err(|error| {
            let hint = matches!(error, HttpError::Untrusted(_)).then(|| OWN_AUTHORITY.to_owned());
            Error { hint, ..error.classify(&attempt, repeat(request)) }
        })?;
        let mut body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        match body.get_mut("data") {
            Some(data) if response.is_success() => Ok(data.take()),
            None if response.is_success() => Err(Error::invalid(format!("{attempt}: that is not Proxmox's API"))
                .with_hint("set PROXMOX_VE_ENDPOINT to https://HOST:8006")),
            _ => Err(failure(&attempt, &response, &body, repeat(request))),
        }
    }

    fn attempt(&self, request: &Request) -> String {
        format!("cannot {} {}", request.method, request.url.strip_prefix(&self.access.url).unwrap_or_default())
    }
}

fn repeat(request: &Request) -> Repeat {
    if request.method == "POST" { Repeat::MakesTwin } else { Repeat::Harmless }
}

fn failure(attempt: &str, response: &Response, body: &Value, repeat: Repeat) -> Error {
    let details = BTreeMap::<String, String>::deserialize(&body["errors"]).unwrap_or_default();
    let details = details.iter().map(|(name, flaw)| format!("; {name}: {}", flaw.trim())).collect::<String>();
    let words = body["message"].as_str().map(|message| format!("{}{details}", message.trim()));
    let message =
        format!("{attempt}: Proxmox answered {}: {}", response.status, words.as_deref().unwrap_or("no reason"));
    match (response.status, words) {
        (400 | 500, Some(words)) if may_pass(&words) => Error::new(ErrorKind::InUse, message),
        // Proxmox answers 500 for anything that a handler refuses. A VM's path never gives `NotFound`, because the VM
        // may have moved to another host. Only the inventory shows that a VM is gone.
        (500, Some(_)) | (404 | 410, _) => Error::invalid(message),
        (401, _) => response.classify(message, repeat).with_hint("check the token or the password, and the realm"),
        (403, _) => response.classify(message, repeat).with_hint("grant that to the user, and to its token too"),
        _ => response.classify(message, repeat),
    }
}

/// Whether a refusal, or a task's failure, is temporary because it comes from concurrent activity.
pub fn may_pass(words: &str) -> bool {
    const SIGNS: [&str; 9] = [
        "can't lock file",
        "got lock request timeout",
        "VM is locked",
        "checksum mismatch",
        "no quorum",
        "already exists",
        "File exists",
        "already running",
        "Configuration file",
    ];
    SIGNS.iter().any(|sign| words.contains(sign))
}

pub fn pack(data: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(data).map_err(|_| Error::invalid("the login cannot be encoded"))
}

/// The parser's own message could quote a secret, so it is left out.
pub fn unpack<T: DeserializeOwned>(data: &[u8]) -> Result<T> {
    let unpacked = serde_json::from_slice::<Value>(data).and_then(|value| T::deserialize(&value));
    unpacked.map_err(|_| Error::invalid("the login was not made by this driver"))
}

/// Proxmox writes a boolean as a number.
pub fn flag<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Value::deserialize(deserializer).map(|value| value == 1 || value == "1" || value == true)
}

#[cfg(test)]
mod tests {
    use rke2w_sdk::testing::Script;
    use serde_json::json;

    use super::*;

    fn outcome(status: u16, body: impl ToString) -> Error {
        let script = Script::at("https://pve.test").on("POST /x", status, body);
        let access = Access { url: "https://pve.test".into(), user: String::new(), headers: Vec::new() };
        Api { transport: &script, access }.post::<()>("/x", Form::new()).unwrap_err()
    }

    #[test]
    fn a_500_is_classified_by_its_words() {
        let kind = |words: &str| outcome(500, json!({ "data": null, "message": words })).kind;
        assert_eq!(kind("can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout\n"), ErrorKind::InUse);
        assert_eq!(kind("Configuration file 'nodes/a/qemu-server/100.conf' does not exist\n"), ErrorKind::InUse);
        assert_eq!(kind("storage 'x' does not exist\n"), ErrorKind::Invalid);
        assert_eq!(outcome(595, "").kind, ErrorKind::OutcomeUnknown);
    }

    #[test]
    fn nothing_is_taken_for_gone() {
        assert_eq!(outcome(404, "<html>").kind, ErrorKind::Invalid);
        assert!(outcome(200, "<html>").message.contains("not Proxmox's API"));
    }

    #[test]
    fn a_refused_parameter_is_named() {
        let body =
            json!({ "data": null, "message": "Parameter verification failed.\n", "errors": { "name": "bad\n" } });
        assert!(outcome(400, body).message.ends_with("Parameter verification failed.; name: bad"));
    }
}
