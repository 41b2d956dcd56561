//! RKE2's `registries.yaml`, whose shape rke2w shares.

use serde_json::{Value as Json, json};

use crate::draft::prune;
use crate::input::Input;

pub fn translate(registries: Input) -> Json {
    registries.yaml().table(|registries| {
        json!({
            "mirrors": registries.take("mirrors").entries(|_, it| mirror(it)),
            "configs": registries.take("configs").entries(|host, config| config.table(|config| {
                json!({ "auth": auth(host, config.take("auth")), "tls": tls(config.take("tls")) })
            })),
        })
    })
}

/// Keeps a mirror with no settings, as such an entry turns on RKE2's embedded mirror for that registry.
fn mirror(mirror: Input) -> Json {
    let mut mirror = mirror.table(
        |mirror| json!({ "endpoint": mirror.take("endpoint").json(), "rewrite": mirror.take("rewrite").json() }),
    );
    if prune(&mut mirror) { mirror } else { json!({}) }
}

fn auth(host: &str, auth: Input) -> Json {
    auth.table(|auth| {
        let secret = |input: Input, name: &str| input.secret(&format!("REGISTRY_{host}_{name}"));
        let (username, password, encoded) = (auth.take("username"), auth.take("password"), auth.take("auth"));
        let token = auth.take("identity_token").or_else(auth.take("token"));
        // Docker's own files have the same login in both forms.
        let encoded = if password.is_set() && encoded.is_set() {
            encoded.context.evaluator.secrecy.conceal(&encoded.value);
            encoded.skip("`username` and `password` take its place");
            Json::Null
        } else {
            secret(encoded, "AUTH")
        };
        json!({
            "username": username.json(),
            "password": secret(password, "PASSWORD"),
            "auth": encoded,
            "token": secret(token, "TOKEN"),
        })
    })
}

fn tls(tls: Input) -> Json {
    let file = |file: Input| {
        file.clone().text(|path| file.blank(format!("{path} is on the nodes; name a copy on this computer")))
    };
    tls.table(|tls| {
        json!({
            "ca_file": file(tls.take("ca_file")),
            "cert_file": file(tls.take("cert_file")),
            "key_file": file(tls.take("key_file")),
            "insecure_skip_verify": tls.take("insecure_skip_verify").switch(),
        })
    })
}
