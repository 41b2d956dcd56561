//! Files of certificates. Go and curl skip a block that they cannot read, so nodes get only intact ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::problem::Problem;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

/// The certificates in `text`, written anew. All else is left behind, such as a key among them.
pub fn certificates(text: &str) -> Result<String, Problem> {
    // A block that was copied out of YAML is indented.
    let lines = text.lines().map(str::trim).join("\n");
    let blocks: Vec<_> = CertificateDer::pem_slice_iter(lines.as_bytes()).map_while(Result::ok).collect();
    match text.matches(BEGIN).count() {
        0 => Err(Problem::new("it holds no certificate")
            .hint(format!("give PEM, which starts with {BEGIN}; `openssl x509 -inform der` converts DER"))),
        begun if begun != blocks.len() => Err(Problem::new("a certificate in it is damaged or cut short")
            .hint("copy it again, with its BEGIN and END each on a line of its own")),
        _ => Ok(blocks.iter().map(block).collect()),
    }
}

fn block(der: &CertificateDer) -> String {
    // 48 bytes make PEM's line of 64 characters.
    let lines = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).join("\n");
    format!("{BEGIN}\n{lines}\n-----END CERTIFICATE-----\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate_and_key() -> (String, String) {
        let own = rcgen::generate_simple_self_signed(["example.com".to_owned()]).unwrap();
        (own.cert.pem(), own.signing_key.serialize_pem())
    }

    #[test]
    fn a_certificate_is_found_however_it_was_pasted() {
        let (clean, key) = certificate_and_key();
        for saved in [
            format!("# ours\n{key}{clean}"),
            textwrap::indent(&clean, "    "),
            clean.replace('\n', " \t\n\n"),
            clean.trim_end().to_owned(),
        ] {
            assert_eq!(certificates(&saved).as_ref(), Ok(&clean), "{saved}");
        }
        assert_eq!(certificates(&key).unwrap_err().message, "it holds no certificate");
    }

    #[test]
    fn a_damaged_certificate_is_refused_and_never_skipped() {
        let (clean, _) = certificate_and_key();
        let (cut, run_together) = (format!("{clean}{clean:.100}"), format!("{}{clean}", clean.trim_end()));
        for saved in [cut, run_together, clean.replace('\n', " "), clean.replacen('M', "!", 1)] {
            assert_eq!(certificates(&saved).unwrap_err().message, "a certificate in it is damaged or cut short");
        }
    }

    #[test]
    fn fuzz() {
        let (certificate, key) = certificate_and_key();
        rke2w_fuzz::run(&[&certificate, &format!("{key}{certificate}{certificate}")], |text| {
            if let Ok(clean) = certificates(text) {
                assert_eq!(certificates(&clean).as_ref(), Ok(&clean));
            }
        });
    }
}
