//! What all of rke2w's HTTP shares: one kind of client, bounded bodies, and errors that a person can read.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// Shorter than Apache's keep-alive of 5 seconds, because a request on a connection that the server is just closing has
/// an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// A client with timeouts, the system's CA certificates and the environment's proxy.
pub fn client() -> ClientBuilder {
    // This fails only if a crypto provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but SSH needs it anyway and it builds fast")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("rke2w/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

/// Reads a body of up to `most_mib` MiB. Returns `None` as soon as the body exceeds that.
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

/// An error and its chain of causes. `io::Error` is a special case, as its `source` skips the error that it wraps.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub fn root_cause(error: &(impl Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
