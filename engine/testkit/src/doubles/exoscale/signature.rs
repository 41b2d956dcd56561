//! Checks a request's signature, with an implementation that is independent of the driver's.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::refusal::Refusal;
use super::world::World;
use crate::doubles::openstack::Request;
use crate::json::Fields;

/// Returns the API key that signed the request.
pub fn verify(world: &World, request: &Request) -> Result<String, Refusal> {
    signer(world, request).ok_or_else(|| Refusal::Forbidden("Invalid key or request signature".into()))
}

fn signer(world: &World, request: &Request) -> Option<String> {
    let header = request.header("authorization")?.strip_prefix("EXO2-HMAC-SHA256 ")?;
    let parts: BTreeMap<_, _> = header.split(',').filter_map(|part| part.split_once('=')).collect();
    let key = world.all("api-key").iter().find(|key| Some(&key.id()) == parts.get("credential"))?;
    let expires =
        parts.get("expires")?.parse::<u64>().ok().filter(|end| *end >= UNIX_EPOCH.elapsed().unwrap().as_secs())?;

    let query = BTreeMap::from_iter(request.query());
    let signed = parts.get("signed-query-args").into_iter().flat_map(|names| names.split(';'));
    let (values, body) = (query.values().cloned().collect::<String>(), str::from_utf8(&request.bytes).ok()?);
    let message = format!("{} {}\n{body}\n{values}\n\n{expires}", request.method, request.path());
    let is_right = *parts.get("signature")? == BASE64_STANDARD.encode(hmac(key.text("secret"), &message));
    (is_right && signed.eq(query.keys())).then(|| key.id().to_owned())
}

/// RFC 2104, for a secret that fits in a block.
fn hmac(secret: &str, message: &str) -> Vec<u8> {
    let padded =
        |pad: u8| secret.bytes().chain(std::iter::repeat(0)).take(64).map(|byte| byte ^ pad).collect::<Vec<_>>();
    let inner = Sha256::new().chain_update(padded(0x36)).chain_update(message).finalize();
    Sha256::new().chain_update(padded(0x5c)).chain_update(inner).finalize().to_vec()
}
