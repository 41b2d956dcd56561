//! The gate is a driver's only access to the network: HTTP requests to the hosts that a [`Policy`] allows.

pub(crate) mod pace;
pub(crate) mod pinning;
pub(crate) mod policy;
pub(crate) mod repeat_reads;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode};
use rke2w_core::secret::{Secret, mask};
use rke2w_system::http::{body_within, causes, root_cause};
use url::Url;

use self::pace::Pace;
use self::policy::Policy;
use crate::bindings::wit::HttpError::{self, Denied, NoReply, NotSent, Untrusted};
use crate::bindings::wit::{HttpRequest, HttpResponse};

const LARGEST_REQUEST_MIB: usize = 4;
const LARGEST_RESPONSE_MIB: u64 = 32;
const MOST_REDIRECTS: usize = 5;

const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// With these headers a request could reach another site than its URL names, or smuggle a second request.
const RESERVED_HEADERS: [HeaderName; 5] =
    [header::HOST, header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::UPGRADE];
/// The only headers that follow a redirect to another host. This is an allowlist, because each cloud has its own name
/// for the header that holds the credential.
const HARMLESS_HEADERS: [HeaderName; 3] = [header::ACCEPT, header::CONTENT_TYPE, header::USER_AGENT];

/// Sends a request that the gate has allowed.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn carry(&self, request: reqwest::Request) -> reqwest::Result<Response>;
}

#[async_trait]
impl Transport for Client {
    async fn carry(&self, request: reqwest::Request) -> reqwest::Result<Response> {
        self.execute(request).await
    }
}

pub struct Gate {
    transport: Arc<dyn Transport>,
    policy: Policy,
    pace: Pace,
}

impl Gate {
    pub fn new(client: ClientBuilder, policy: Policy, pace: Pace) -> reqwest::Result<Self> {
        Ok(Self { transport: Arc::new(client.redirect(reqwest::redirect::Policy::none()).build()?), policy, pace })
    }

    pub fn over(self, transport: Arc<dyn Transport>) -> Self {
        Self { transport, ..self }
    }

    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let HttpRequest { method, url, headers, body, service } = request;
        let method = METHODS.into_iter().find(|known| *known == *method);
        let method = method.ok_or_else(|| Denied("the request has a method that is not supported".into()))?;
        let mut url = Url::parse(&url).map_err(|error| Denied(format!("the request's URL is invalid: {error}")))?;
        let mut headers = parse_headers(headers)?;
        if body.as_ref().is_some_and(|body| body.len() > LARGEST_REQUEST_MIB << 20) {
            return Err(Denied(format!("the request is larger than {LARGEST_REQUEST_MIB} MiB")));
        }
        // Hyper leaves the length of an empty body out, and Ceph's gateway then answers 411.
        if !method.is_safe() && method != Method::DELETE && body.as_ref().is_none_or(Vec::is_empty) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        for _ in 0..=MOST_REDIRECTS {
            self.policy.admit(&url).map_err(|refusal| Denied(refusal.to_string()))?;
            self.pace.wait(&service).await;
            let mut request = reqwest::Request::new(method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            *request.body_mut() = body.clone().map(Into::into);
            let outcome = self.transport.carry(request).await;
            let status = outcome.as_ref().map_or_else(root_cause, |reply| reply.status().to_string());
            tracing::debug!("{method} {}: {status}", mask(url.as_str()));
            let response = outcome.map_err(|error| classify(&url, &error))?;
            let Some(next) = redirection(&method, &response) else {
                return read(&method, response).await;
            };
            if next.host() != url.host() || (url.scheme(), next.scheme()) == ("https", "http") {
                let harmless = headers.iter().filter(|(name, _)| HARMLESS_HEADERS.contains(name));
                headers = harmless.map(|(name, value)| (name.clone(), value.clone())).collect();
            }
            url = next;
        }
        Err(Denied(format!("the request was redirected more than {MOST_REDIRECTS} times")))
    }
}

fn parse_headers(headers: Vec<(String, String)>) -> Result<HeaderMap, HttpError> {
    let mut parsed = HeaderMap::new();
    for (name, value) in headers {
        let refused = || Denied(format!("the request's header {name:?} is malformed or not allowed"));
        let known = HeaderName::try_from(&name).ok().filter(|name| !RESERVED_HEADERS.contains(name));
        let (known, bytes) = known.zip(HeaderValue::try_from(&value).ok()).ok_or_else(refused)?;
        // The host cannot read a driver's session, so the token is registered for masking here. A cloud may quote it in
        // an error.
        if known == header::AUTHORIZATION || known.as_str().ends_with("-token") {
            Secret::new(value);
        }
        parsed.try_append(known, bytes).map_err(|_| refused())?;
    }
    Ok(parsed)
}

/// The URL to repeat the request at, if the response is a redirect that keeps the method. Other redirects are returned
/// to the driver: a browser would turn a write into a GET, whose success would look like the write's.
fn redirection(method: &Method, response: &Response) -> Option<Url> {
    let follow = match response.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND | StatusCode::SEE_OTHER => method.is_safe(),
        _ => false,
    };
    let location = response.headers().get(header::LOCATION).filter(|_| follow)?;
    response.url().join(location.to_str().ok()?).ok()
}

async fn read(method: &Method, mut response: Response) -> Result<HttpResponse, HttpError> {
    let url = response.url().clone();
    let body = body_within(&mut response, LARGEST_RESPONSE_MIB).await.map_err(|error| classify(&url, &error))?;
    let body = body.ok_or_else(|| {
        let cause = format!("the answer of {} is larger than {LARGEST_RESPONSE_MIB} MiB", url.authority());
        // Repeating a read would get the same large answer. A write may have taken effect, so its outcome is unknown.
        if method.is_safe() { Denied(cause) } else { NoReply(cause) }
    })?;
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(HttpResponse { status: response.status().as_u16(), headers: headers.collect(), body })
}

fn classify(url: &Url, error: &reqwest::Error) -> HttpError {
    let (host, cause) = (url.authority(), root_cause(error));
    match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            Untrusted(format!("the certificate of {host} is not trusted ({cause})"))
        }
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired)) => {
            Denied(format!("{host} asks for a client certificate; name one, and its key, in your login"))
        }
        Some(rustls::Error::InvalidMessage(_)) if error.is_connect() => {
            Denied(format!("{host} does not speak TLS; check the URL's scheme and port"))
        }
        _ if error.is_connect() => NotSent(format!("cannot connect to {host}: {cause}")),
        _ => NoReply(format!("no complete answer came from {host}: {cause}")),
    }
}
