//! RKE2's `registries.yaml`, and the certificates that it names.

use serde_json::{Map, json};

use super::placeholders::Placeholders;
use super::{ManagedFile, TakesEffect, yaml};
use crate::blueprint::Blueprint;
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::{Auth, Registry};

const FOLDER: &str = "/etc/rancher/rke2";

/// The file is there even with nothing in it, so that removing the last registry takes effect.
pub(super) fn files(blueprint: &Blueprint, placeholders: &mut Placeholders) -> Result<Vec<ManagedFile>, Problem> {
    let registries = &blueprint.cluster.registries;
    let mut secret = |source| placeholders.fill(blueprint.secret(source).map(Secret::expose), "registry secret");
    let (mut files, mut configs) = (Vec::new(), Map::new());

    for (host, Registry { auth, tls }) in &registries.configs {
        let auth = match auth {
            Auth::Anonymous => None,
            Auth::Password { username, password } => {
                Some(json!({ "username": username, "password": secret(password) }))
            }
            Auth::Encoded(login) => Some(json!({ "auth": secret(login) })),
            Auth::Token(token) => Some(json!({ "identity_token": secret(token) })),
        };
        let (certificate, key) = tls.client.as_ref().map(|(pem, key)| (pem.clone(), secret(key) + "\n")).unzip();
        let mut paths = Map::from_iter([("insecure_skip_verify".to_owned(), tls.insecure_skip_verify.into())]);
        for (setting, pem) in [("ca_file", tls.ca.clone()), ("cert_file", certificate), ("key_file", key)] {
            let Some(pem) = pem else { continue };
            let path = format!("{FOLDER}/registries/{}-{setting}.pem", host.replace([':', '*', '[', ']'], "_"));
            paths.insert(setting.to_owned(), path.as_str().into());
            files.push(ManagedFile::private("registries", path, pem, TakesEffect::Restart));
        }
        configs.insert(host.clone(), json!({ "auth": auth, "tls": paths }));
    }

    let text = yaml(&json!({ "mirrors": registries.mirrors, "configs": configs }))?;
    files.push(ManagedFile::private("registries", format!("{FOLDER}/registries.yaml"), text, TakesEffect::Restart));
    Ok(files)
}
