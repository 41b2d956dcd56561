use serde_json::json;

use super::Service::{Compute, Identity, Image, Network, Volume};
use super::*;
use crate::script::Script;

fn nova(message: &str) -> Value {
    json!({"badRequest": {"code": 400, "message": message}})
}

fn neutron(code: &str) -> Value {
    json!({"NeutronError": {"type": code, "message": "words", "detail": ""}})
}

fn refusal(service: Service, method: &str, status: u16, body: Value, secret: &str) -> Error {
    let script = Script::new()
        .on(&format!("{method} /{}/x", service.name()), status, body)
        .header("x-openstack-request-id", "req-1")
        .header("retry-after", "0");
    let api = script.api();
    let call = api.call(service, "act").hiding(secret);
    call.send(method, "/x", None).err().unwrap()
}

#[test]
fn each_service_has_its_own_way_to_refuse() {
    use ErrorKind::*;
    #[rustfmt::skip]
    let cases = [
        (Compute, "POST", 403, nova("Quota exceeded for cores: Requested 4"), OverQuota),
        (Network, "POST", 409, neutron("OverQuota"), OverQuota),
        (Volume, "POST", 413, nova("VolumeLimitExceeded"), OverQuota),
        (Image, "POST", 413, json!("Quota exceeded"), OverQuota),
        (Compute, "POST", 413, json!("<h1>Too large</h1>"), Invalid),
        (Compute, "POST", 403, nova("Policy doesn't allow it"), Forbidden),
        (Compute, "POST", 403, nova("Only volume-backed servers are allowed for flavors with zero disk."), Invalid),
        (Identity, "POST", 403, json!({"error": {"message": "No."}}), Forbidden),
        (Network, "DELETE", 409, neutron("NetworkInUse"), InUse),
        (Volume, "DELETE", 400, nova("Invalid volume: Volume status must be available or error"), InUse),
        (Volume, "POST", 400, nova("Availability zone 'x' is invalid."), Invalid),
        (Network, "PUT", 404, neutron("ExternalGatewayForFloatingIPNotFound"), Invalid),
        (Network, "PUT", 404, neutron("PortNotFound"), NotFound),
        (Image, "GET", 401, json!("401 Unauthorized"), Unauthorized),
        (Network, "POST", 429, json!({"error": {"status": 429, "message": "Slow"}}), Throttled),
        (Compute, "GET", 408, json!(""), Transient),
        (Compute, "GET", 502, json!(""), Transient),
        (Compute, "DELETE", 504, json!(""), Transient),
        (Compute, "POST", 500, json!([]), OutcomeUnknown),
        (Volume, "POST", 503, json!(""), OutcomeUnknown),
    ];
    for (service, method, status, body, kind) in cases {
        let error = refusal(service, method, status, body, "");
        assert_eq!(error.kind, kind, "{}", error.message);
        assert_eq!(error.request_id.as_deref(), Some("req-1"));
        assert_eq!(error.retry_after_seconds, None);
    }
}

#[test]
fn the_clouds_words_become_one_line() {
    let page = json!("<html>\r\n<h1>Bad Gateway</h1>\u{1b}<p>Try later.</p></html>");
    assert_eq!(refusal(Image, "GET", 502, page, "").message, "cannot act: Glance answered 502: Bad Gateway Try later.");
}

#[test]
fn no_echo_of_a_secret_is_passed_on() {
    let user_data = "c2VjcmV0".repeat(100);
    for (service, status, echo, secret) in [
        (Compute, 400, format!("Invalid user_data. Value: {user_data}. Too long"), &*user_data),
        (Compute, 500, format!("Failed at '{}", &user_data[..400]), &user_data),
        (Identity, 400, r"{'password': 'c2Vj\'cmV0'} is not valid".into(), "c2Vj'cmV0"),
        (Identity, 404, "Could not find token: c2Vj cmV0.".into(), "c2Vj cmV0"),
        (Network, 500, "session-token".into(), ""),
    ] {
        let message = refusal(service, "POST", status, nova(&echo), secret).message;
        assert!(!message.contains("c2Vj") && !message.contains("session-token"), "{message}");
    }
}

#[test]
fn only_nova_gets_a_microversion() {
    let script = Script::new().on("GET /compute/x", 200, json!({})).on("GET /volume/x", 200, json!({}));
    let api = script.api();
    for service in [Compute, Volume] {
        api.call(service, "act").get("/x").unwrap();
    }
    let version = ("openstack-api-version".to_owned(), "compute 2.67".to_owned());
    assert!(script.request(0).headers.contains(&version));
    assert!(!script.request(1).headers.contains(&version));
}

#[test]
fn a_create_whose_answer_is_unreadable_may_have_happened() {
    let script = Script::new().on("POST /network/x", 201, json!("<html>"));
    let api = script.api();
    let call = api.call(Network, "act");
    let error = call.post("/x", json!({})).unwrap().field::<String>("x");
    assert_eq!(error.unwrap_err().kind, ErrorKind::OutcomeUnknown);
}

fn list(script: &Script) -> Result<Vec<u32>> {
    script.api().call(Image, "list").list("/items?a=b", "items")
}

fn first_page(links: Value) -> Script {
    let mut page = links;
    page["items"] = json!([1]);
    Script::new().on("GET /image/items?a=b", 200, page)
}

#[test]
fn every_style_of_link_is_followed_on_the_catalogs_host() {
    let link = "http://internal.test/v2/items?a=b&marker=1";
    for links in [
        json!({"next": "/v2/items?a=b&marker=1"}),
        json!({"links": {"next": link}}),
        json!({"item_links": [{"rel": "previous", "href": "x?y"}, {"rel": "next", "href": link}]}),
    ] {
        let script = first_page(links).on("GET /image/items?a=b&marker=1", 200, json!({"items": [2]}));
        assert_eq!(list(&script).unwrap(), [1, 2]);
    }
}

#[test]
fn a_listing_is_whole_or_it_fails() {
    let second = |status, body| {
        let script = first_page(json!({"next": "?marker=1"})).on("GET /image/items?marker=1", status, body);
        list(&script).map_err(|error| error.kind)
    };
    assert_eq!(second(200, json!({"items": [], "next": "?marker=1"})), Ok(vec![1]));
    assert_eq!(second(200, json!({"items": [2], "next": "?marker=1"})), Err(ErrorKind::Invalid));
    assert_eq!(second(200, json!({})), Err(ErrorKind::Invalid));
    assert_eq!(second(502, json!("")), Err(ErrorKind::Transient));
    assert_eq!(second(400, nova("marker [1] not found")), Err(ErrorKind::Transient));

    let missing = Script::new().on("GET /image/items?a=b", 404, json!(""));
    assert_eq!(list(&missing).unwrap_err().kind, ErrorKind::Invalid);
}

#[test]
fn pages_without_links_are_read_to_an_empty_one() {
    let script = Script::new()
        .on("GET /compute/items", 200, json!({"items": [1, 2]}))
        .on("GET /compute/items?offset=2", 200, json!({"items": [3]}))
        .on("GET /compute/items?offset=3", 200, json!({"items": []}));
    let items = script.api().call(Compute, "list").list_by_offset::<u32>("/items", "items");
    assert_eq!(items.unwrap(), [1, 2, 3]);
}

#[test]
fn a_link_that_octavia_would_refuse_ends_the_listing() {
    let links = json!([{"rel": "next", "href": "https://cloud.test/x?limit=None&marker=a"}]);
    let script = Script::new().on("GET /network/x", 200, json!({"x": ["a"], "x_links": links}));
    assert_eq!(script.api().call(Network, "list").list::<String>("/x", "x").unwrap(), ["a"]);
}
