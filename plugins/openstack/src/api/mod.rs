//! Requests to OpenStack's services: their headers, their replies and their failures.

mod failure;
mod paging;
#[cfg(test)]
mod tests;

use rke2w_sdk::http::{HttpError, Repeat, Request, Response, Transport};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::paging::Named;
use crate::roles::Role;

/// The oldest microversion that can give a boot volume a type. Stein, of 2019, has it.
const COMPUTE_MICROVERSION: &str = "compute 2.67";
const OWN_AUTHORITY: &str =
    "if the cloud has its own authority, name that file with `cacert` in clouds.yaml or with OS_CACERT";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Service {
    Identity,
    Compute,
    Network,
    Volume,
    Image,
    LoadBalancer,
    ObjectStore,
}

impl Service {
    /// The service's name in a profile's rate limits.
    fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Compute => "compute",
            Self::Network => "network",
            Self::Volume => "volume",
            Self::Image => "image",
            Self::LoadBalancer => "load-balancer",
            Self::ObjectStore => "object-store",
        }
    }

    /// The service's name in messages.
    pub fn title(self) -> &'static str {
        match self {
            Self::Identity => "Keystone",
            Self::Compute => "Nova",
            Self::Network => "Neutron",
            Self::Volume => "Cinder",
            Self::Image => "Glance",
            Self::LoadBalancer => "Octavia",
            Self::ObjectStore => "Swift",
        }
    }
}

/// A token, and the versioned URL of each service that the region has.
#[derive(Default, Deserialize, Serialize)]
pub struct Session {
    pub token: String,
    pub user_id: String,
    pub project_id: String,
    pub region: String,
    pub roles: Vec<Role>,
    /// The application credential that the token was made from.
    pub credential_id: Option<String>,
    pub identity: String,
    pub compute: Option<String>,
    pub network: Option<String>,
    pub volume: Option<String>,
    pub image: Option<String>,
    pub load_balancer: Option<String>,
    /// The URL of the project's Swift account.
    pub object_store: Option<String>,
    pub addons: AddonsView,
}

/// What the add-ons will find in the catalog.
#[derive(Default, Deserialize, Serialize)]
pub struct AddonsView {
    pub interface: String,
    pub has_load_balancers: bool,
}

pub struct Api<'a> {
    transport: &'a dyn Transport,
    pub session: Session,
}

impl<'a> Api<'a> {
    pub fn new(transport: &'a dyn Transport, session: Session) -> Self {
        Self { transport, session }
    }

    pub fn has(&self, service: Service) -> bool {
        self.url(service).is_some()
    }

    /// Prepares requests. `purpose` completes "cannot …" in their errors.
    pub fn call(&self, service: Service, purpose: impl AsRef<str>) -> Call<'_> {
        Call {
            api: self,
            service,
            attempt: format!("cannot {}", purpose.as_ref()),
            post_repeat: Repeat::MakesTwin,
            secret: "",
            // Cinder refuses a request that carries Nova's version.
            microversion: (service == Service::Compute).then_some(COMPUTE_MICROVERSION),
            base: self.url(service).map(String::as_str),
        }
    }

    /// Whether Keystone still accepts the token. It checks that before its policy, so a 403 is a yes too.
    fn has_valid_token(&self) -> bool {
        let call = self.call(Service::Identity, "check the token");
        let answer = call
            .request("GET", "/auth/tokens?nocatalog", None)
            .and_then(|request| call.exchange(&request.with_header("x-subject-token", &self.session.token)).map(drop));
        unless(&[ErrorKind::Forbidden], answer).is_ok()
    }

    fn url(&self, service: Service) -> Option<&String> {
        match service {
            Service::Identity => Some(&self.session.identity),
            Service::Compute => self.session.compute.as_ref(),
            Service::Network => self.session.network.as_ref(),
            Service::Volume => self.session.volume.as_ref(),
            Service::Image => self.session.image.as_ref(),
            Service::LoadBalancer => self.session.load_balancer.as_ref(),
            Service::ObjectStore => self.session.object_store.as_ref(),
        }
    }
}

/// Requests to one service for one purpose.
pub struct Call<'a> {
    api: &'a Api<'a>,
    service: Service,
    attempt: String,
    post_repeat: Repeat,
    secret: &'a str,
    microversion: Option<&'static str>,
    /// The URL that paths are appended to. `None` if the region lacks the service.
    base: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// Sets what a repeated POST does. By default it is assumed to create a duplicate.
    pub fn repeat(mut self, repeat: Repeat) -> Self {
        self.post_repeat = repeat;
        self
    }

    /// Keeps a part of the request out of errors, in case the cloud echoes it.
    pub fn hiding(mut self, secret: &'a str) -> Self {
        self.secret = secret;
        self
    }

    /// Asks for a later version of the API, such as `volume 3.42`, than rke2w needs otherwise.
    pub fn needing(mut self, microversion: &'static str) -> Self {
        self.microversion = Some(microversion);
        self
    }

    pub fn get(&self, path: &str) -> Result<Reply<'_>> {
        self.send("GET", path, None)
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Reply<'_>> {
        self.send("POST", path, Some(body))
    }

    pub fn put(&self, path: &str, body: Value) -> Result<Reply<'_>> {
        self.send("PUT", path, Some(body))
    }

    /// A PUT with an empty body, as Swift takes it. Some front ends answer 411 to one that does not give its length.
    pub fn put_headers(&self, path: &str, headers: &[(&str, &str)]) -> Result<Reply<'_>> {
        let request = Request { body: Some(Vec::new()), ..self.request("PUT", path, None)? };
        self.exchange(&headers.iter().fold(request, |request, (name, value)| request.with_header(name, value)))
    }

    /// Deletes, and returns whether there was anything to delete.
    pub fn delete(&self, path: &str) -> Result<bool> {
        let reply = unless(&[ErrorKind::NotFound], self.send("DELETE", path, None))?;
        Ok(reply.is_some())
    }

    fn send(&self, method: &str, path: &str, body: Option<Value>) -> Result<Reply<'_>> {
        self.exchange(&self.request(method, path, body)?)
    }

    fn exchange(&self, request: &Request) -> Result<Reply<'_>> {
        let repeat = match request.method.as_str() {
            "POST" => self.post_repeat,
            _ => Repeat::Harmless,
        };
        let response = (self.api.transport).send(request).map_err(|error| {
            let hint = matches!(error, HttpError::Untrusted(_)).then(|| OWN_AUTHORITY.to_owned());
            Error { hint, ..error.classify(&self.attempt, repeat) }
        })?;
        let reply =
            Reply { call: self, repeat, body: serde_json::from_slice(&response.body).unwrap_or_default(), response };
        if reply.response.is_success() { Ok(reply) } else { Err(reply.failure()) }
    }

    fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Request> {
        let Session { token, region, .. } = &self.api.session;
        let name = self.service.name();
        let base = self.base.ok_or_else(|| {
            let (attempt, title) = (&self.attempt, self.service.title());
            Error::invalid(format!("{attempt}: {region} has no {name} service ({title})"))
                .with_hint("choose a region that has one, or a cluster that needs none")
        })?;
        let mut request = Request::new(name, method, format!("{base}{path}")).with_header("accept", "application/json");
        if !token.is_empty() {
            request = request.with_header("x-auth-token", token);
        }
        if let Some(microversion) = self.microversion {
            request = request.with_header("openstack-api-version", microversion);
        }
        // One replica's listing may lag, and whether a listing is empty decides whether a bucket is kept.
        if self.service == Service::ObjectStore && method == "GET" {
            request = request.with_header("x-newest", "true");
        }
        Ok(match body {
            Some(body) => request.with_json(body.to_string()),
            None => request,
        })
    }
}

pub struct Reply<'a> {
    call: &'a Call<'a>,
    repeat: Repeat,
    response: Response,
    /// Null if the body is not JSON.
    body: Value,
}

impl Reply<'_> {
    /// Reads a top-level member of the body.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.read(self.member(name)?)
    }

    /// Reads the whole body.
    pub fn whole<T: DeserializeOwned>(&self) -> Result<T> {
        self.read(&self.body)
    }

    /// Reads one of Swift's listings, which may have no body when it is empty.
    pub fn items<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        if self.response.status == 204 { Ok(Vec::new()) } else { self.whole() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.header(name)
    }

    /// The error for a successful response that cannot be read. A new resource may exist after it.
    pub fn unexpected(&self, fault: &str) -> Error {
        let Call { attempt, service, .. } = self.call;
        let kind = match self.repeat {
            Repeat::Harmless => ErrorKind::Invalid,
            Repeat::MakesTwin => ErrorKind::OutcomeUnknown,
        };
        let (title, fault) = (service.title(), self.scrub(fault));
        Error {
            request_id: self.request_id(),
            ..Error::new(kind, format!("{attempt}: the answer is not {title}'s: {fault}"))
                .with_hint("check the auth URL, and any proxy on the way to the cloud")
        }
    }

    fn member(&self, name: &str) -> Result<&Value> {
        (self.body.get(name)).ok_or_else(|| self.unexpected(&format!("it has no `{name}`")))
    }

    fn read<T: DeserializeOwned>(&self, value: &Value) -> Result<T> {
        T::deserialize(value).map_err(|error| self.unexpected(&error.to_string()))
    }

    fn request_id(&self) -> Option<String> {
        let id = (self.header("x-openstack-request-id")).or(self.header("x-compute-request-id"));
        id.map(str::to_owned)
    }
}

/// The host of a URL, without its port.
pub fn host_of(url: &str) -> &str {
    // Split at `/`, a URL starts with the scheme, an empty part, and the host.
    let authority = url.split('/').nth(2).unwrap_or_default();
    authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(authority, |(host, _)| host)
}

/// The kinds of error from a part of the API that a cloud lacks, or does not let its users call.
pub const UNAVAILABLE: &[ErrorKind] = &[ErrorKind::NotFound, ErrorKind::Forbidden];

/// Turns errors of the tolerated kinds into `None`.
pub fn unless<T>(tolerated: &[ErrorKind], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if tolerated.contains(&error.kind) => Ok(None),
        other => other.map(Some),
    }
}
