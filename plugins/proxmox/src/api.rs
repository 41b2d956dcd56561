//! Requests and their failures.

use std::collections::BTreeMap;

use rke2w_sdk::http::{HttpError, Repeat, Request, Response, Transport, escape};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::perl;
use crate::version::Version;

pub const JSON_PATH: &str = "/api2/json";
/// The same API as the web interface uses it. It answers a refusal with 200, and the real status and reason in the body.
const EXTJS_PATH: &str = "/api2/extjs";
const SERVICE: &str = "api";
const LONGEST_QUOTE: usize = 300;
const OWN_AUTHORITY: &str = "set PROXMOX_VE_CA_FILE to a copy of a host's /etc/pve/pve-root-ca.pem, or \
                             PROXMOX_VE_FINGERPRINT to the certificate's SHA-256";

/// What the engine keeps for the driver between calls.
#[derive(Serialize, Deserialize)]
pub struct Access {
    /// The API's URL, ending in `JSON_PATH` or `EXTJS_PATH`.
    pub url: String,
    /// The user's name, without the name of a token.
    pub user: String,
    pub headers: Vec<(String, String)>,
    pub version: Version,
}

impl Access {
    /// An older Proxmox gives a refusal's reason only in the status line, which a driver does not see, unless it is
    /// asked in the web interface's format.
    pub fn adapt_to(&mut self, version: Version) {
        self.version = version;
        if !version.explains_in_json() {
            self.url = format!("{}{EXTJS_PATH}", self.url.trim_end_matches(JSON_PATH));
        }
    }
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
        perl::decode(&self.data(&request)?).map_err(|error| {
            // A read would get the same answer again, but a change may have taken effect.
            let kind = if request.method == "GET" { ErrorKind::Invalid } else { repeat(&request).when_in_doubt() };
            Error::new(kind, format!("{}: its answer is unexpected: {error}", self.attempt(&request)))
                .with_hint("report this as a bug of rke2w, with the output of `pveversion -v`")
        })
    }

    fn data(&self, request: &Request) -> Result<Value> {
        let attempt = self.attempt(request);
        let mut response = self.transport.send(request).map_err(|error| {
            let hint = matches!(error, HttpError::Untrusted(_)).then(|| OWN_AUTHORITY.to_owned());
            Error { hint, ..error.classify(&attempt, repeat(request)) }
        })?;
        let mut body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        if body["success"] == 0 {
            response.status =
                perl::decode::<u32>(&body["status"]).ok().and_then(|it| it.try_into().ok()).unwrap_or(500);
        }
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
    let details: BTreeMap<String, String> = perl::decode(&body["errors"]).unwrap_or_default();
    let details = details.iter().map(|(name, flaw)| format!("; {name}: {}", flaw.trim())).collect::<String>();
    let words = body["message"].as_str().map(|message| format!("{}{details}", message.trim()));
    let reason = words.clone().unwrap_or_else(|| format!("{}{details}", servers_reason(response)));
    let message = format!("{attempt}: Proxmox answered {}: {reason}", response.status);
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

/// The reason for a failure that comes from the HTTP server, and not from a handler: one line of text, or no body.
fn servers_reason(response: &Response) -> &str {
    let is_line = |text: &&str| (1..=LONGEST_QUOTE).contains(&text.len()) && !text.contains(['\n', '<', '{']);
    str::from_utf8(&response.body).ok().map(str::trim).filter(is_line).unwrap_or(match response.status {
        595 => "it cannot connect to the host that the request is for",
        596 => "the host that the request is for did not answer in time",
        _ => "no reason",
    })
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

#[cfg(test)]
mod tests {
    use rke2w_sdk::testing::Script;
    use serde_json::json;

    use super::*;
    use crate::testing::{URL, api, script};

    fn outcome(status: u16, body: impl ToString) -> Error {
        api(&Script::at(URL).on("POST /x", status, body)).post::<()>("/x", Form::new()).unwrap_err()
    }

    #[test]
    fn a_reason_is_found_in_each_form_of_reply() {
        let error = outcome(200, json!({ "data": null, "success": 0, "status": 500, "message": "no space\n" }));
        assert_eq!(
            (error.kind, &*error.message),
            (ErrorKind::Invalid, "cannot POST /x: Proxmox answered 500: no space")
        );
        assert_eq!(outcome(200, json!({ "data": null, "success": 0, "status": "403" })).kind, ErrorKind::Forbidden);
        assert!(outcome(501, "for data too large").message.ends_with("501: for data too large"));
        assert!(outcome(595, "").message.contains("cannot connect to the host"));
    }

    #[test]
    fn an_unreadable_answer_is_not_asked_for_again() {
        let error = api(&script([("GET /x", json!("text"))])).get::<u64>("/x").unwrap_err();
        assert_eq!(error.kind, ErrorKind::Invalid);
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
