//! HTTP through the engine's gate, which enforces the allowed hosts and the rate limits.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::host;
pub use crate::host::{HttpError, Request, Response};
use crate::{Error, ErrorKind};

/// Where requests go: to [`Host`] in a component, and to a script in a test.
pub trait Transport {
    /// Sends a request, and waits for the complete response.
    fn send(&self, request: &Request) -> Result<Response, HttpError>;
}

/// The transport that sends requests through the engine's gate. It works only inside a component.
pub struct Host;

impl Transport for Host {
    fn send(&self, request: &Request) -> Result<Response, HttpError> {
        host::send(request)
    }
}

/// What happens if a request is sent twice. This decides the kind of error when the request's outcome is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Sending it twice has the same effect as sending it once.
    Harmless,
    /// Sending it twice creates a duplicate resource.
    MakesTwin,
}

impl Repeat {
    /// The kind of error for a failure after which the request may have taken effect.
    pub fn when_in_doubt(self) -> ErrorKind {
        match self {
            Self::Harmless => ErrorKind::Transient,
            Self::MakesTwin => ErrorKind::OutcomeUnknown,
        }
    }
}

impl Request {
    /// A request with no header and no body. `service` is the service's name in the profile's rate limits.
    pub fn new(service: &str, method: &str, url: String) -> Self {
        Self { method: method.to_owned(), url, headers: Vec::new(), body: None, service: service.to_owned() }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets a body of JSON.
    #[must_use]
    pub fn with_json(mut self, json: String) -> Self {
        self.body = Some(json.into_bytes());
        self.with_header("content-type", "application/json")
    }
}

impl Response {
    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The value of the first header with this name. `name` must be in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    /// The wait that `Retry-After` asks for, if it is given in seconds and is not zero.
    pub fn retry_after_seconds(&self) -> Option<u32> {
        let seconds = self.header("retry-after")?.trim().parse().ok()?;
        (seconds > 0).then_some(seconds)
    }

    /// Classifies a failure by what its status means in HTTP. If a cloud means something else by a status, as many do
    /// for an exceeded quota, its driver must check for that first.
    pub fn classify(&self, message: String, repeat: Repeat) -> Error {
        let kind = match self.status {
            401 => ErrorKind::Unauthorized,
            403 => ErrorKind::Forbidden,
            404 | 410 => ErrorKind::NotFound,
            409 | 423 => ErrorKind::InUse,
            429 => ErrorKind::Throttled,
            501 => ErrorKind::Invalid,
            408 | 500.. => repeat.when_in_doubt(),
            _ => ErrorKind::Invalid,
        };
        Error { retry_after_seconds: self.retry_after_seconds(), ..Error::new(kind, message) }
    }
}

impl HttpError {
    /// Classifies the lack of a response. `attempt` reads like `cannot list networks`.
    pub fn classify(self, attempt: &str, repeat: Repeat) -> Error {
        let (kind, cause) = match self {
            Self::Denied(cause) | Self::Untrusted(cause) => (ErrorKind::Invalid, cause),
            Self::NotSent(cause) => (ErrorKind::Transient, cause),
            Self::NoReply(cause) => (repeat.when_in_doubt(), cause),
        };
        Error::new(kind, format!("{attempt}: {cause}"))
    }
}

/// Escapes a text for use as one segment of a path, or as one value in a query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_url() {
        assert_eq!(escape("a-1.b_c &x=/é+"), "a-1.b_c%20%26x%3D%2F%C3%A9%2B");
    }

    #[test]
    fn only_a_create_that_may_have_arrived_has_an_unknown_outcome() {
        let kind = |error: fn(String) -> HttpError, repeat| error("cause".into()).classify("cannot", repeat).kind;
        use {ErrorKind::*, HttpError::*, Repeat::*};
        assert_eq!(kind(NoReply, MakesTwin), OutcomeUnknown);
        assert_eq!(kind(NoReply, Harmless), Transient);
        assert_eq!(kind(NotSent, MakesTwin), Transient);
        assert_eq!(kind(Denied, MakesTwin), Invalid);
    }
}
