//! The double's socket, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::openstack::{Reply, Request};

/// The cryptography provider that rke2w is built with.
#[expect(deprecated, reason = "a test on loopback needs no post-quantum key exchange")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Serves until it is dropped.
pub struct Listener {
    pub url: String,
    pub authority: Option<String>,
    /// The SHA-256 of the listener's own certificate.
    pub fingerprint: Option<String>,
    socket: Option<TcpListener>,
    tls: Option<TlsAcceptor>,
    runtime: Runtime,
}

impl Listener {
    pub fn plain() -> Self {
        Self::bind("http", None, None)
    }

    pub fn with_tls() -> Self {
        let authority_key = KeyPair::generate().unwrap();
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "A private authority");
        let pem = authority.self_signed(&authority_key).unwrap().pem();

        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = names.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(cryptography()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())
            .unwrap();
        let fingerprint = Some(hex::encode(Sha256::digest(certificate.der())));
        Self { fingerprint, ..Self::bind("https", Some(pem), Some(Arc::new(config).into())) }
    }

    fn bind(scheme: &str, authority: Option<String>, tls: Option<TlsAcceptor>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let socket = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("{scheme}://{}", socket.local_addr().unwrap());
        Self { url, authority, fingerprint: None, socket: Some(socket), tls, runtime }
    }

    pub fn serve(&mut self, answer: impl Fn(Request) -> Reply + Clone + Send + Sync + 'static) {
        let app = axum::Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            std::future::ready(answer(Request::new(&method, &uri, headers, &body)))
        });
        self.serve_routes(app);
    }

    pub fn serve_routes(&mut self, app: axum::Router) {
        let socket = self.socket.take().unwrap();
        match self.tls.take() {
            Some(acceptor) => self.runtime.spawn(axum::serve(TlsListener { socket, acceptor }, app).into_future()),
            None => self.runtime.spawn(axum::serve(socket, app).into_future()),
        };
    }
}

struct TlsListener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, peer) = self.socket.accept().await.unwrap();
            // A client that does not trust the authority ends the handshake.
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
