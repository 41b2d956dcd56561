//! Whether waiting can cure the API's refusal of an object.

use super::Object;
use crate::kubernetes::{Response, items_at, text_at};
use crate::problem::Problem;

/// How an API server begins its answer to a field that the kind does not have. Its status is 500, as for a failure of
/// its own.
const UNKNOWN_FIELD: &str = "failed to create typed patch object";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    pub cure: Cure,
}

/// What could make the API accept the same object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cure {
    Nothing,
    /// A CRD, a namespace or another object that a chart or an operator may be about to make.
    AnotherObject,
    /// A webhook or the API has to come up, or a deletion has to end.
    Time,
}

impl Refusal {
    pub fn of(object: &Object, response: &Response) -> Self {
        let (status, reason) = (response.json(), response.reason());
        let is_caused_by = |cause| items_at(&status, "/details/causes").iter().any(|it| it["reason"] == cause);
        let is_invalid = matches!(response.status, 400 | 413 | 422) || reason.starts_with(UNKNOWN_FIELD);
        let cure = match response.status {
            // A newer CRD may have the field.
            _ if is_invalid && (object.id().is_built_in() || object.id().configures_chart()) => Cure::Nothing,
            _ if is_invalid => Cure::AnotherObject,
            403 if is_caused_by("NamespaceTerminating") => Cure::Time,
            403..=405 => Cure::AnotherObject,
            409 | 429 | 500.. => Cure::Time,
            _ => Cure::Nothing,
        };
        // The API quotes a value that it refuses, and a Secret's own values are not known to be secret.
        let field = items_at(&status, "/details/causes").first().map(|cause| text_at(cause, "/field"));
        let reason = match field {
            _ if !object.id().is_secret() || !is_invalid => reason,
            Some(field) => format!("its field {field} is invalid"),
            None => "a field is unknown, or a value under `data` is not base64".to_owned(),
        };
        Self { reason, cure }
    }

    pub fn unknown_kind(object: &Object) -> Self {
        let reason = format!("the cluster has no kind {} in {}", object.id().kind, object.reference.api_version());
        Self { reason, cure: if object.id().is_built_in() { Cure::Nothing } else { Cure::AnotherObject } }
    }
}

/// The error for an object that the API refuses.
pub fn problem(object: &Object, reason: &str) -> Problem {
    object.problem(format!("the API refuses it: {reason}")).hint(
        "fix the manifest, and run `rke2w apply`; a field that cannot change needs a new name for the object, or \
         `kubectl delete` first, which deletes any data that it holds",
    )
}
