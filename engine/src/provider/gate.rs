//! A driver's only way out: HTTP, to the hosts that a [`Policy`] admits.

use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode};
use url::Url;

use super::bindings::wit::HttpError::{Denied, NoReply, NotSent, Untrusted};
use super::bindings::wit::{HttpError, HttpRequest, HttpResponse};
use super::pace::Pace;
use super::policy::Policy;
use crate::secret::{Secret, mask};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// Under Apache's 5 seconds. A request on a connection that the server is just closing has an
/// unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST_REQUEST_MIB: usize = 4;
const LARGEST_RESPONSE_MIB: u64 = 32;
const MOST_REDIRECTS: usize = 5;
/// Tells an answer that broke off from one that is too large, which it would be again.
pub const BROKEN_OFF: &str = "no whole answer came";

const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// With these a request could reach another site than its URL names, or hide a second request.
const RESERVED_HEADERS: [HeaderName; 5] =
    [header::HOST, header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::UPGRADE];
/// Each cloud has its own name for the header with the credential, so only these follow a
/// redirect to another host.
const HARMLESS_HEADERS: [HeaderName; 3] = [header::ACCEPT, header::CONTENT_TYPE, header::USER_AGENT];

/// What carries a request that the gate has admitted.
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

/// A client with the gate's timeouts, the system's authorities and the environment's proxy.
pub fn client() -> ClientBuilder {
    // This fails only if one is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but SSH needs it anyway and it builds fast")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("rke2w/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

impl Gate {
    pub fn new(client: ClientBuilder, policy: Policy, pace: Pace) -> reqwest::Result<Self> {
        Ok(Self { transport: Arc::new(client.redirect(reqwest::redirect::Policy::none()).build()?), policy, pace })
    }

    #[cfg(test)]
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
                return read(response).await;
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
        // A session is opaque, so this is the one place to learn its token, which a cloud may quote.
        if known == header::AUTHORIZATION || known.as_str().ends_with("-token") {
            Secret::new(value);
        }
        parsed.try_append(known, bytes).map_err(|_| refused())?;
    }
    Ok(parsed)
}

/// Where to send the same request next. A browser would turn a change into a GET, whose success
/// would pass for that of the change, so such a redirect goes to the driver instead.
fn redirection(method: &Method, response: &Response) -> Option<Url> {
    let follow = match response.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND | StatusCode::SEE_OTHER => method.is_safe(),
        _ => false,
    };
    let location = response.headers().get(header::LOCATION).filter(|_| follow)?;
    response.url().join(location.to_str().ok()?).ok()
}

async fn read(mut response: Response) -> Result<HttpResponse, HttpError> {
    let url = response.url().clone();
    let body = body_within(&mut response, LARGEST_RESPONSE_MIB).await.map_err(|error| classify(&url, &error))?;
    let body = body.ok_or_else(|| {
        NoReply(format!("the answer of {} is larger than {LARGEST_RESPONSE_MIB} MiB", url.authority()))
    })?;
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(HttpResponse { status: response.status().as_u16(), headers: headers.collect(), body })
}

/// None as soon as the body proves larger.
pub async fn body_within(response: &mut Response, most_mib: u64) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if (body.len() + chunk.len()) as u64 > most_mib << 20 {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

fn classify(url: &Url, error: &reqwest::Error) -> HttpError {
    let (host, cause) = (url.authority(), root_cause(error));
    match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            Untrusted(format!("the certificate of {host} is not trusted ({cause})"))
        }
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired)) => {
            Denied(format!("{host} asks for a client certificate; name it with `cert` and `key` in clouds.yaml"))
        }
        Some(rustls::Error::InvalidMessage(_)) if error.is_connect() => {
            Denied(format!("{host} does not speak TLS; check the URL's scheme and port"))
        }
        _ if error.is_connect() => NotSent(format!("cannot connect to {host}: {cause}")),
        _ => NoReply(format!("{BROKEN_OFF} from {host}: {cause}")),
    }
}

/// An error and all that lies behind it. `io::Error::source` skips the error that it wraps.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
pub mod tests;
