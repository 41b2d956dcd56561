//! Errors. Each kind uses a different one of the forms that Exoscale's clients expect.

use serde_json::{Value, json};

use crate::doubles::openstack::Reply;

pub type Answer = Result<Value, Refusal>;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid(String),
    Forbidden(String),
    NotFound,
    Conflict(String),
    /// Not a 404, which a client could take for "already gone".
    NoRoute,
}

/// Refuses a request that cannot succeed.
pub fn ensure(is_so: bool, otherwise: &str) -> Result<(), Refusal> {
    if is_so { Ok(()) } else { Err(Refusal::Invalid(otherwise.into())) }
}

/// Refuses a request that conflicts with another resource.
pub fn ensure_free(is_held: bool, cause: &str) -> Result<(), Refusal> {
    if is_held { Err(Refusal::Conflict(cause.into())) } else { Ok(()) }
}

impl Refusal {
    pub fn into_reply(self) -> Reply {
        match self {
            Self::Invalid(detail) => {
                Reply::json(400, &json!({ "title": "Bad Request", "errors": [{ "detail": detail }] }))
            }
            Self::Forbidden(message) => Reply::json(403, &json!({ "message": message })),
            Self::NotFound => Reply::html(404, "Not Found".into()),
            Self::Conflict(error) => Reply::json(409, &json!({ "error": error })),
            Self::NoRoute => Reply::json(400, &json!({ "message": "THE DOUBLE HAS NO SUCH ROUTE" })),
        }
    }
}
