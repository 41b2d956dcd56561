//! Trusts one certificate by its fingerprint, for a server whose CA certificate the user does not have.

use std::sync::Arc;

use rke2w_core::problem::Problem;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use sha2::{Digest, Sha256};

pub fn trust_only(fingerprint: &str) -> Result<ClientConfig, Problem> {
    let mut digest = [0; 32];
    hex::decode_to_slice(fingerprint.trim().replace(':', ""), &mut digest).map_err(|_| {
        Problem::new("its fingerprint is not a SHA-256").hint("write all 64 hex digits, with or without colons")
    })?;
    let provider = CryptoProvider::get_default().ok_or_else(|| Problem::new("TLS is not set up"))?;
    let pin = Pin { digest, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(Problem::new)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(pin)).with_no_client_auth())
}

#[derive(Debug)]
struct Pin {
    digest: [u8; 32],
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls prints this error with `Debug`, so users see the type's name.
#[derive(Debug, thiserror::Error)]
#[error("it has another fingerprint")]
struct FingerprintDiffers;

/// The signatures are still checked: they prove that the server has the certificate's key.
impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Sha256::digest(certificate)[..] == self.digest {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::Other(OtherError(Arc::new(FingerprintDiffers))).into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
