//! The Kubernetes API: the requests that rke2w sends to it, and what the responses mean. A server forwards the
//! requests to its own API server, so rke2w needs neither a kubeconfig nor a route to port 6443.

mod discovery;
mod object;
mod workloads;

use serde_json::Value;

pub use self::discovery::{Discovery, ResourceType};
pub use self::object::{ObjectId, ObjectRef};
pub use self::workloads::{Claim, LocalVolume, UnmanagedPod, Workloads};
use crate::secret::mask;

/// A request's body may hold secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// With its query.
    pub path: String,
    pub verb: Verb,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Verb {
    Get,
    /// Gets an object's metadata alone.
    GetMetadata,
    /// Lists objects with their metadata alone.
    ListMetadata,
    /// A server-side apply of this YAML.
    Apply(String),
    /// A JSON merge patch.
    Merge(Value),
    /// Deletes the object, if it still has this UID.
    Delete {
        uid: String,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Verb {
    pub fn at(self, path: impl Into<String>) -> Request {
        Request { path: path.into(), verb: self }
    }
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == 404
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Why the API refused the request.
    pub fn reason(&self) -> String {
        self.json()["message"].as_str().map_or_else(|| format!("the API answered {}", self.status), mask)
    }
}

/// The text at a JSON pointer, or an empty one.
pub fn text_at<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of the list at a JSON pointer, or none.
pub fn items_at<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Makes any text one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
