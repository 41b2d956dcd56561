//! A request as Proxmox's HTTP server reads it, and the ways in which the server refuses one.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use url::form_urlencoded;

use crate::doubles::openstack::{Reply, Request};

pub type Answer = Result<Value, Refusal>;

/// The API in the format of the web interface.
pub const EXTJS: &str = "/api2/extjs/";

#[derive(Default)]
pub struct Call {
    /// The path's segments below `/api2/json` or `/api2/extjs`.
    pub path: Vec<String>,
    pub parameters: BTreeMap<String, String>,
    pub upload: Vec<u8>,
}

#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: Option<String>,
    errors: Option<Value>,
    /// Whether the reason is left out of the format `json`, as it is before version 8.4.
    pub is_terse: bool,
}

/// Fails with a 500, as Proxmox's handlers do for nearly everything, including a missing object.
pub fn die<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(500, message))
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: Some(message.into()), ..Self::bare(status) }
    }

    /// A refusal whose reason is only in the status line.
    pub fn bare(status: u16) -> Self {
        Self { status, message: None, errors: None, is_terse: false }
    }

    pub fn parameter(name: &str, flaw: &str) -> Self {
        Self { errors: Some(json!({ name: flaw })), ..Self::new(400, "Parameter verification failed.") }
    }

    pub fn no_route() -> Self {
        Self::new(501, "Method not implemented")
    }

    pub fn reply(self, is_extjs: bool) -> Reply {
        let Some(message) = self.message else { return Reply::html(self.status, String::new()) };
        let mut body = json!({ "data": null });
        if is_extjs || !self.is_terse {
            body["message"] = format!("{message}\n").into();
        }
        self.errors.into_iter().for_each(|errors| body["errors"] = errors);
        if is_extjs {
            body["success"] = 0.into();
            body["status"] = self.status.into();
        }
        Reply::json(if is_extjs { 200 } else { self.status }, &body)
    }
}

impl Call {
    pub fn read(request: &Request) -> Result<Self, Refusal> {
        let has_body = !request.bytes.is_empty();
        if request.header("transfer-encoding").is_some() || (has_body && matches!(&*request.method, "GET" | "DELETE")) {
            return Err(Refusal::new(501, "chunked transfer encoding or unexpected content"));
        }
        let path = ["/api2/json/", EXTJS].into_iter().find_map(|format| request.path().strip_prefix(format));
        let path = path.ok_or_else(Refusal::no_route)?;
        let decode =
            |segment: &str| form_urlencoded::parse(segment.as_bytes()).map(|(text, _)| text).collect::<String>();
        let (path, parameters) = (path.split('/').map(decode).collect(), request.query().into_iter().collect());
        let mut call = Self { path, parameters, upload: Vec::new() };
        match request.header("content-type").unwrap_or_default() {
            "application/x-www-form-urlencoded" => {
                call.parameters.extend(form_urlencoded::parse(&request.bytes).into_owned());
            }
            kind if let Some(boundary) = kind.strip_prefix("multipart/form-data; boundary=") => {
                call.read_upload(&request.bytes, boundary).ok_or_else(|| Refusal::new(500, "upload failed"))?;
            }
            _ if has_body => return Err(Refusal::new(501, "unknown content type")),
            _ => {}
        }
        Ok(call)
    }

    /// The fields come in one order, and the file last.
    fn read_upload(&mut self, body: &[u8], boundary: &str) -> Option<()> {
        let start = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
        let mut rest = body.strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())?;
        for name in ["content", "checksum-algorithm", "checksum"] {
            if let Some(field) = rest.strip_prefix(format!("{start}\"{name}\"\r\n\r\n").as_bytes()) {
                let (value, after) = split(field, "\r\n")?;
                self.parameters.insert(name.into(), value.into());
                rest = after;
            }
        }
        let (name, after) = split(rest.strip_prefix(format!("{start}\"filename\"; filename=\"").as_bytes())?, "\"")?;
        self.parameters.insert("filename".into(), name.into());
        self.upload = split(after, "\r\n\r\n")?.1.to_vec();
        Some(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str, Refusal> {
        self.get(name).ok_or_else(|| Refusal::parameter(name, "property is missing and it is not optional"))
    }

    pub fn number(&self, name: &str) -> Result<u32, Refusal> {
        self.require(name)?.parse().map_err(|_| Refusal::parameter(name, "type check ('integer') failed"))
    }
}

fn split<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a str, &'a [u8])> {
    let place = bytes.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((str::from_utf8(&bytes[..place]).ok()?, &bytes[place + separator.len()..]))
}

/// One value of a text such as `a=1,b=2`.
pub fn property<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    properties.split(',').filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == name).map(|(_, value)| value)
}
