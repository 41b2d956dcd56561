//! The gate against servers on loopback, where `localhost` serves as a second host.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::Query;
use axum::routing::any;
use rke2w_system::http::client;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

pub async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

pub fn gate(endpoint: &str, hosts: &[&str]) -> Gate {
    gate_with(client(), endpoint, hosts)
}

fn gate_with(client: ClientBuilder, endpoint: &str, hosts: &[&str]) -> Gate {
    let hosts = hosts.iter().map(|host| host.to_string().try_into().unwrap()).collect();
    let policy = Policy::new(&endpoint.parse().unwrap(), [endpoint], hosts).unwrap();
    Gate::new(client.no_proxy(), policy, Pace::new(Vec::new())).unwrap()
}

pub fn request(method: &str, url: &str) -> HttpRequest {
    let headers = vec![("X-Key".into(), "key".into())];
    HttpRequest { method: method.into(), url: url.into(), headers, body: None, service: String::new() }
}

async fn outcome(gate: &Gate, request: HttpRequest) -> String {
    match gate.send(request).await {
        Ok(response) => format!("{} {}", response.status, String::from_utf8_lossy(&response.body)),
        Err(HttpError::Untrusted(text)) => format!("untrusted: {text}"),
        Err(Denied(text)) => format!("denied: {text}"),
        Err(NotSent(text)) => format!("not sent: {text}"),
        Err(NoReply(text)) => format!("no reply: {text}"),
    }
}

#[track_caller]
fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text}");
}

async fn site() -> String {
    let echo = async |method: Method, headers: HeaderMap, body: String| {
        format!("{method} key={} {body}", headers.contains_key("x-key"))
    };
    let redirect = async |Query(query): Query<HashMap<String, String>>| {
        (query["status"].parse::<StatusCode>().unwrap(), [(header::LOCATION, query["to"].clone())])
    };
    let router = Router::new()
        .route("/echo", any(echo))
        .route("/redirect", any(redirect))
        .route("/loop", any(async || axum::response::Redirect::temporary("/loop")))
        .route("/large", any(async || vec![0_u8; (LARGEST_RESPONSE_MIB << 20) as usize + 1]));
    serve(router).await
}

#[tokio::test]
async fn a_redirect_never_changes_the_request() {
    let url = site().await;
    let gate = gate(&url, &[]);
    for (method, status, expected) in [
        ("GET", 302, "200 GET key=true body"),
        ("POST", 307, "200 POST key=true body"),
        ("POST", 303, "303 "),
        ("DELETE", 301, "301 "),
    ] {
        let request = request(method, &format!("{url}/redirect?status={status}&to=/echo"));
        assert_eq!(outcome(&gate, HttpRequest { body: Some("body".into()), ..request }).await, expected);
    }
    assert_starts(&outcome(&gate, request("GET", &format!("{url}/loop"))).await, "denied: the request was redirected");
}

#[tokio::test]
async fn another_host_must_be_admitted_and_gets_no_credential() {
    let url = site().await;
    let away = request("GET", &format!("{url}/redirect?status=302&to={}/echo", url.replace("127.0.0.1", "localhost")));
    assert_starts(&outcome(&gate(&url, &[]), away.clone()).await, "denied: the host localhost is not");
    assert_eq!(outcome(&gate(&url, &["localhost"]), away).await, "200 GET key=false ");
}

#[tokio::test]
async fn refuses_malformed_and_oversized_messages() {
    let url = site().await;
    let (gate, echo) = (gate(&url, &[]), request("POST", &format!("{url}/echo")));
    for refused in [
        HttpRequest { method: "CONNECT".into(), ..echo.clone() },
        HttpRequest { url: "/echo".into(), ..echo.clone() },
        HttpRequest { headers: vec![("Host".into(), "localhost".into())], ..echo.clone() },
        HttpRequest { headers: vec![("a".into(), "b\r\nc: d".into())], ..echo.clone() },
        HttpRequest { body: Some(vec![0; (LARGEST_REQUEST_MIB << 20) + 1]), ..echo },
    ] {
        assert_starts(&outcome(&gate, refused).await, "denied: the request");
    }
    for (method, kind) in [("GET", "denied"), ("POST", "no reply")] {
        let large = outcome(&gate, request(method, &format!("{url}/large"))).await;
        assert!(large.starts_with(kind) && large.ends_with("is larger than 32 MiB"), "{large}");
    }
}

#[test]
fn learns_tokens_so_that_they_are_masked() {
    parse_headers(vec![("X-Auth-Token".into(), "gAAAA-from-a-header".into())]).unwrap();
    assert_eq!(mask("no token gAAAA-from-a-header"), "no token <secret>");
}

#[tokio::test]
async fn tells_a_request_that_never_left_from_one_that_got_no_answer() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let gate = gate(&url, &[]);
    assert_starts(&outcome(&gate, request("POST", &url)).await, "not sent: cannot connect to 127.0.0.1:");

    let listener = socket.listen(1).unwrap();
    tokio::spawn(async move { listener.accept().await.unwrap().0.read_u8().await });
    assert_starts(&outcome(&gate, request("POST", &url)).await, "no reply: ");
}

/// A site with a certificate as `openssl req -x509` makes it. Returns its URL and that certificate.
async fn self_signed_site(name: &str, last_year: i32) -> (String, String) {
    let (mut params, key) =
        (rcgen::CertificateParams::new([name.to_owned()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let (certificate, key) = (params.self_signed(&key).unwrap(), PrivatePkcs8KeyDer::from(key.serialize_der()));
    // This installs the crypto provider.
    _ = client();
    let crypto = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config.with_single_cert(vec![certificate.der().clone()], key.into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            if let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let _ = stream.read(&mut [0; 4096]).await.unwrap();
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
                stream.shutdown().await.unwrap();
            }
        }
    });
    (url, certificate.pem())
}

#[tokio::test]
async fn a_self_signed_certificate_must_be_the_users_own_and_fit() {
    let get = async |url: &str, trusted: &str| {
        let trusting = rke2w_system::tls::trusting(client(), trusted, None).unwrap();
        outcome(&gate_with(trusting, url, &[]), request("GET", url)).await
    };
    let (url, own) = self_signed_site("127.0.0.1", 4000).await;
    assert_eq!(get(&url, &own).await, "200 ok");
    assert_starts(&get(&url, &self_signed_site("127.0.0.1", 4000).await.1).await, "untrusted: ");
    for (name, last_year) in [("elsewhere.test", 4000), ("127.0.0.1", 2020)] {
        let (url, own) = self_signed_site(name, last_year).await;
        assert_starts(&get(&url, &own).await, "untrusted: ");
    }
}

#[tokio::test]
async fn checks_certificates() {
    let (url, _) = self_signed_site("127.0.0.1", 4000).await;
    let refused = outcome(&gate(&url, &[]), request("GET", &url)).await;
    assert!(refused.starts_with("untrusted: the certificate of"), "{refused}");

    let plain = site().await.replace("http:", "https:");
    assert!(outcome(&gate(&plain, &[]), request("GET", &plain)).await.contains("does not speak TLS"));
}
