//! `registries`: mirrors and logins for container images, in the shape of RKE2's `registries.yaml`.

use std::collections::BTreeMap;

use url::Url;

use crate::pem;
use crate::problem::Problem;
use crate::spec::SecretSource;
use crate::spec::environment::Files;
use crate::spec::reading::reader::{Field, Read, list_of};
use crate::spec::reading::values::{flag, text};

const MAX_CERTIFICATE_BYTES: u64 = 1 << 20;

/// Both maps are keyed by the registry's host, with its port if it has one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Registries {
    pub mirrors: BTreeMap<String, Mirror>,
    pub configs: BTreeMap<String, Registry>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Mirror {
    pub endpoint: Vec<String>,
    pub rewrite: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Registry {
    pub auth: Auth,
    pub tls: Tls,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Auth {
    #[default]
    Anonymous,
    Password {
        username: String,
        password: SecretSource,
    },
    /// `USER:PASSWORD` in base64, as Docker's `config.json` has it.
    Encoded(SecretSource),
    Token(SecretSource),
}

/// Certificates are PEM.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    pub ca: Option<String>,
    /// A certificate and its key.
    pub client: Option<(String, SecretSource)>,
    pub insecure_skip_verify: bool,
}

impl Registries {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.configs.values().flat_map(|Registry { auth, tls }| {
            let login = match auth {
                Auth::Anonymous => None,
                Auth::Password { password: secret, .. } | Auth::Encoded(secret) | Auth::Token(secret) => Some(secret),
            };
            login.into_iter().chain(tls.client.as_ref().map(|(_, key)| key))
        })
    }
}

pub fn read(field: &Field, files: &Files) -> Read<Registries> {
    field.table(|table| Registries {
        mirrors: table.or_default("mirrors", |field| by_host(field, mirror)),
        configs: table.or_default("configs", |field| by_host(field, |field| registry(field, files))),
    })
}

/// A host with nothing under it is fine: that is how RKE2's embedded mirror is told to serve it.
fn by_host<T: Default>(field: &Field, reader: impl Fn(&Field) -> Read<T>) -> Read<BTreeMap<String, T>> {
    let hosts = field.map_of_any(|field| if field.node.is_blank() { Ok(T::default()) } else { reader(field) })?;
    let is_host = |host: &String| host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:*[]".contains(c));
    match hosts.keys().all(is_host) {
        true => Ok(hosts),
        false => Err(Problem::new("a key here is not a registry's host")
            .hint("write it with no scheme or path, such as `docker.io` or `registry.example.com:5000`")),
    }
}

fn mirror(field: &Field) -> Read<Mirror> {
    field.table(|table| Mirror {
        endpoint: table.or_default("endpoint", list_of(endpoint)),
        rewrite: table.or_default("rewrite", |field| field.map_of_any(text)),
    })
}

/// Reads a mirror's URL. A bad one is not quoted, as it may hold a password.
fn endpoint(field: &Field) -> Read<String> {
    let written = field.private_text()?.trim();
    // RKE2 gives a bare host its scheme.
    let url = if written.contains(":/") { written.to_owned() } else { format!("https://{written}") };
    match Url::parse(&url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') => text(field),
        _ => Err(Problem::new("this is not a mirror's URL")
            .hint("write it as `https://mirror.example.com`; its login goes under `configs`")),
    }
}

fn registry(field: &Field, files: &Files) -> Read<Registry> {
    field.table(|table| Registry {
        auth: table.or_default("auth", |field| auth(field, files)),
        tls: table.or_default("tls", |field| tls(field, files)),
    })
}

fn auth(field: &Field, files: &Files) -> Read<Auth> {
    let secret = |field: &Field| SecretSource::from_field(field, files);
    let (username, password, whole_logins) = field.table(|table| {
        let (username, password) = (table.optional("username", text), table.optional("password", secret));
        let whole_logins = [
            table.optional("auth", secret).map(Auth::Encoded),
            table.optional("identity_token", secret).map(Auth::Token),
            table.optional("token", secret).map(Auth::Token),
        ];
        (username, password, whole_logins)
    })?;
    let mut whole_logins = whole_logins.into_iter().flatten();
    match (username, password, whole_logins.next(), whole_logins.next()) {
        (Some(username), Some(password), None, _) => Ok(Auth::Password { username, password }),
        (None, None, Some(login), None) => Ok(login),
        _ => Err(Problem::new("expected exactly one complete login")
            .hint("give `username` and `password`, or `auth`, or `identity_token`")),
    }
}

/// The text of a PEM file.
pub(crate) fn certificates(field: &Field, files: &Files) -> Read<String> {
    let path = files.resolve(field.text()?.as_ref())?;
    let text = files.read(&path, MAX_CERTIFICATE_BYTES)?;
    if text.contains("PRIVATE KEY") {
        return Err(Problem::new(format!("{} does not hold certificates alone", path.display()))
            .hint("give a PEM file with no private key in it"));
    }
    pem::certificates(&text).map_err(|problem| problem.during(path.display()))
}

fn tls(field: &Field, files: &Files) -> Read<Tls> {
    let certificate = |field: &Field| certificates(field, files);
    let (ca, certificate, key, insecure_skip_verify) = field.table(|table| {
        (
            table.optional("ca_file", certificate),
            table.optional("cert_file", certificate),
            table.optional("key_file", |field| files.resolve(field.text()?.as_ref())).map(SecretSource::File),
            table.or_default("insecure_skip_verify", flag),
        )
    })?;
    if certificate.is_some() != key.is_some() {
        return Err(Problem::new("a client certificate needs its key too").hint("give both `cert_file` and `key_file`"));
    }
    Ok(Tls { ca, client: certificate.zip(key), insecure_skip_verify })
}
