//! TLS with the user's own CA certificates, beside the system's.

use std::sync::Arc;

use reqwest::ClientBuilder;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

/// Has a client of [`crate::http::client`] trust these certificates too. `identity` is a client certificate with its
/// key. Both are PEM.
pub fn trusting(client: ClientBuilder, certificates: &str, identity: Option<&str>) -> Result<ClientBuilder, Error> {
    let unreadable = |error: rustls::pki_types::pem::Error| Error::General(error.to_string());
    let read =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().map_err(unreadable);
    let (own, provider) =
        (read(certificates)?, CryptoProvider::get_default().ok_or(Error::General("TLS is not set up".into()))?);
    let chains = Verifier::new_with_extra_roots(own.clone(), provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(WithSelfSigned { chains, own }));
    Ok(client.tls_backend_preconfigured(match identity {
        None => builder.with_no_client_auth(),
        Some(pem) => builder
            .with_client_auth_cert(read(pem)?, PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(unreadable)?)?,
    }))
}

/// `openssl req -x509` marks a server's self-signed certificate as a CA's. OpenSSL and Go accept such a certificate if it
/// is the very one that the user trusts, and rustls does not.
#[derive(Debug)]
struct WithSelfSigned {
    chains: Verifier,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for WithSelfSigned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            // This error comes after the dates were checked, and before the name was.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.own.iter().any(|own| own[..] == certificate[..]) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
