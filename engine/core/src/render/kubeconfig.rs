//! The kubeconfig for the user's own computer.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{API_PORT, yaml};
use crate::node::Digest;
use crate::problem::Problem;
use crate::secret::Secret;

#[derive(Deserialize)]
struct Kubeconfig {
    clusters: Vec<NamedCluster>,
    users: Vec<NamedUser>,
}

#[derive(Deserialize)]
struct NamedCluster {
    cluster: Endpoint,
}

#[derive(Deserialize)]
struct Endpoint {
    server: String,
    #[serde(rename = "certificate-authority-data")]
    ca: String,
}

#[derive(Deserialize)]
struct NamedUser {
    user: Value,
}

/// The API server that a kubeconfig points to, and when its client certificate expires.
#[derive(Debug, Clone)]
pub struct Destination {
    pub server: String,
    pub ca: Digest,
    /// `None` if the kubeconfig logs in without a certificate.
    pub expires: Option<Timestamp>,
}

pub fn server_url(address: Ipv4Addr) -> String {
    format!("https://{address}:{API_PORT}")
}

/// RKE2's own admin kubeconfig, pointed at the public address and with everything named after
/// the cluster, so that it merges with others.
pub fn for_user(admin: &Secret, cluster: &str, address: Ipv4Addr) -> Result<Secret, Problem> {
    // The parser's own message would quote the file, and so the key.
    let (endpoint, user) = parse(admin.expose()).ok_or_else(|| {
        Problem::new("the server's /etc/rancher/rke2/rke2.yaml is not a kubeconfig")
            .hint("restart rke2-server there, which writes it anew")
    })?;
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": cluster, "cluster": { "server": server_url(address), "certificate-authority-data": endpoint.ca } }],
        "users": [{ "name": cluster, "user": user }],
        "contexts": [{ "name": cluster, "context": { "cluster": cluster, "user": cluster } }],
        "current-context": cluster,
    });
    yaml(&config).map(Secret::new)
}

/// The part of a kubeconfig that is compared, so that a user's `kubectl config set-context` does not count as drift.
pub fn destination(text: &str) -> Option<Destination> {
    let (endpoint, user) = parse(text)?;
    let ca = Digest::of(BASE64_STANDARD.decode(endpoint.ca).ok()?);
    Some(Destination { server: endpoint.server, ca, expires: expiry(&user) })
}

fn expiry(user: &Value) -> Option<Timestamp> {
    let chain = BASE64_STANDARD.decode(user.get("client-certificate-data")?.as_str()?).ok()?;
    let (_, leaf) = x509_parser::pem::parse_x509_pem(&chain).ok()?;
    Timestamp::from_second(leaf.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

fn parse(text: &str) -> Option<(Endpoint, Value)> {
    let config: Kubeconfig = serde_saphyr::from_str(text).ok()?;
    Some((config.clusters.into_iter().next()?.cluster, config.users.into_iter().next()?.user))
}
