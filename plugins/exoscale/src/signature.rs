//! The `Authorization` header. Each request is signed with the key's secret, which is never sent.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use rke2w_sdk::{Error, Result};
use sha2::Sha256;

pub struct Signed<'a> {
    pub method: &'a str,
    /// The path, escaped and including `/v2`.
    pub path: &'a str,
    /// The query's parameters, not escaped, and sorted by name.
    pub query: &'a [(&'a str, &'a str)],
    pub body: &'a str,
    /// In seconds since the Unix epoch.
    pub expires: u64,
}

impl Signed<'_> {
    pub fn authorization(&self, key: &str, secret: &str) -> Result<String> {
        let Self { method, path, query, body, expires } = self;
        let (names, values): (Vec<_>, String) = query.iter().copied().unzip();
        let mut mac =
            Hmac::<Sha256>::new_from_slice(secret.as_bytes()).map_err(|error| Error::invalid(error.to_string()))?;
        // The empty line is for headers, none of which is signed.
        mac.update(format!("{method} {path}\n{body}\n{values}\n\n{expires}").as_bytes());
        let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
        let names = if names.is_empty() { String::new() } else { format!(",signed-query-args={}", names.join(";")) };
        Ok(format!("EXO2-HMAC-SHA256 credential={key}{names},expires={expires},signature={signature}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test vectors come from Exoscale's own `requests-exoscale-auth`.
    #[test]
    fn agrees_with_the_published_vectors() {
        let sign = |method, path, query, body| {
            Signed { method, path, query, body, expires: 3_376_684_800 }.authorization("EXO1", &"X".repeat(43)).unwrap()
        };
        assert_eq!(
            sign("GET", "/v2/zone", &[], ""),
            "EXO2-HMAC-SHA256 credential=EXO1,expires=3376684800,signature=Ntbq/p0HVmA3Zg1HHY+Lq1vjFGi7HeMrrgXDS5jRNlY="
        );
        assert_eq!(
            sign("GET", "/v2/zone", &[("k1", "v1"), ("k2", "v2")], ""),
            "EXO2-HMAC-SHA256 credential=EXO1,signed-query-args=k1;k2,expires=3376684800,\
             signature=iqOBz13+44L5j0uJclE8hmUhQQcvtCSoPEOXYK6liqY="
        );
        let post = sign("POST", "/v2/load-balancer", &[], r#"{"name": "foo"}"#);
        assert!(post.ends_with("signature=duldkM0+pgWRtUznj0rMrZauzsYOtSVLn1LCGcs7CcE="), "{post}");
    }
}
