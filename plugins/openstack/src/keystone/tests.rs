use super::*;
use crate::script::{ORIGIN, Script};

fn account(region: Option<&str>) -> Account {
    Account {
        origin: "the test".into(),
        endpoint: format!("{ORIGIN}/v3"),
        auth: json!({"identity": {"application_credential": {"id": "app", "secret": "s3cret"}}}),
        secret: "s3cret".into(),
        interfaces: vec!["public".into()],
        choices: Vec::new(),
        region: region.map(str::to_owned),
        default_region: None,
        expected_projects: Vec::new(),
    }
}

fn token() -> Value {
    let at = |interface, region, url| json!({"interface": interface, "region_id": region, "url": url});
    json!({
        "user": {"id": "u", "name": "demo"},
        "project": {"id": "p", "name": "0123"},
        "issued_at": "2026-02-28T23:30:00.000000Z",
        "expires_at": "2026-03-01T00:30:00.000000Z",
        "catalog": [
            {"type": "compute", "endpoints": [
                at("internal", "A", "https://inside/v2.1"),
                at("public", "A", "https://a/compute/v2.1/p"),
                at("public", "B", "https://b/v2.1"),
            ]},
            {"type": "network", "endpoints": [at("public", "A", "https://v1/network/")]},
            {"type": "volumev2", "endpoints": [at("public", "A", "https://a/v2/p")]},
            {"type": "block-storage", "endpoints": [at("public", "A", "https://a/volume")]},
            {"type": "object-store", "endpoints": [at("public", "C", "https://c/v1")]},
            {"type": null},
        ],
    })
}

fn log_in(account: &Account, token: Value) -> Result<driver::Session> {
    let script =
        Script::new().on("POST /v3/auth/tokens", 201, json!({"token": token})).header("x-subject-token", "issued");
    authenticate(&script, account, 1000)
}

#[test]
fn the_regions_services_get_their_versions() {
    let session = log_in(&account(Some("A")), token()).unwrap();
    assert_eq!(session.expires_at, Some(1000 + 3600));
    assert_eq!(session.identity.project_id, "p");
    let Session { token, compute, network, volume, image, .. } = crate::unpack(&session.data).unwrap();
    assert_eq!(token, "issued");
    assert_eq!(compute.unwrap(), "https://a/compute/v2.1/p");
    assert_eq!(network.unwrap(), "https://v1/network/v2.0");
    assert_eq!(volume.unwrap(), "https://a/volume/v3/p");
    assert_eq!(image, None);
}

#[test]
fn a_numbered_region_may_share_the_swift_of_its_site() {
    for (swift_region, has_buckets) in [("GRA11", true), ("GRA", true), ("GRA1", false), ("SBG", false)] {
        let at = |region| json!([{"interface": "public", "region_id": region, "url": "https://a/v1/AUTH_p"}]);
        let mut token = token();
        token["catalog"] = json!([{"type": "compute", "endpoints": at("GRA11")}, {"type": "object-store", "endpoints": at(swift_region)}]);
        assert_eq!(log_in(&account(None), token).unwrap().identity.services.buckets, has_buckets);
    }
}

#[test]
fn a_region_is_never_guessed() {
    for region in [Some("C"), Some("a"), None] {
        let message = log_in(&account(region), token()).unwrap_err().message;
        assert!(message.ends_with(": A, B"), "{message}");
    }
    let mut account = account(None);
    account.default_region = Some("B".into());
    assert_eq!(log_in(&account, token()).unwrap().identity.region, "B");
    account.interfaces = vec!["internal".into()];
    assert_eq!(log_in(&account, token()).unwrap().identity.region, "A");
}

#[test]
fn only_a_restricted_credential_is_reused() {
    let delegation = |restricted| {
        let mut token = token();
        token["application_credential"] = json!({"id": "app", "restricted": restricted});
        log_in(&account(Some("A")), token).unwrap().identity.delegation
    };
    let (id, secret) = ("app".into(), "s3cret".into());
    assert_eq!(delegation(true), Delegation::Reuse(Credential { id, secret }));
    assert_eq!(delegation(false), Delegation::Create);
}

#[test]
fn a_failed_login_is_classified() {
    use ErrorKind::*;
    for (status, kind) in [(401, Unauthorized), (404, Invalid), (200, Invalid), (503, Transient)] {
        let script = Script::new().on("POST /v3/auth/tokens", status, json!("<p>Hello</p>"));
        assert_eq!(authenticate(&script, &account(None), 0).unwrap_err().kind, kind);
    }
}

#[test]
fn a_second_factor_is_named() {
    let rules = json!([["password", "totp"], ["password", "mapped"]]);
    let receipt = json!({"receipt": {"methods": ["password"]}, "required_auth_methods": rules});
    let error = authenticate(&Script::new().on("POST /v3/auth/tokens", 401, receipt), &account(None), 0).unwrap_err();
    assert_eq!(error.message, "cannot log in with the test: this account needs a second factor (totp, or mapped)");
    assert!(error.hint.unwrap().contains("application credential"));
}

#[test]
fn a_login_that_leads_to_another_project_than_was_named_is_refused() {
    let expecting = |name: &str| {
        let expected_projects = vec![ExpectedProject { id_or_name: name.into(), place: "OS_PROJECT_NAME".into() }];
        log_in(&Account { expected_projects, ..account(Some("A")) }, token())
    };
    assert!(expecting("p").is_ok() && expecting("0123").is_ok());
    let message = expecting("shop").unwrap_err().message;
    assert_eq!(message, "OS_PROJECT_NAME: this names the project \"shop\", but the test leads to \"0123\"");
}

#[test]
fn the_addons_get_an_interface_that_has_all_their_services() {
    let view = |interfaces: &[&str], choices, token| {
        let account =
            Account { interfaces: interfaces.iter().map(|&it| it.into()).collect(), choices, ..account(Some("A")) };
        let Session { addons, .. } = crate::unpack(&log_in(&account, token).unwrap().data).unwrap();
        (addons.interface, addons.has_load_balancers)
    };
    assert_eq!(view(&["internal"], Vec::new(), token()), ("internal".into(), false));
    assert_eq!(view(&["internal", "public"], Vec::new(), token()), ("public".into(), false));

    let overridden = vec![(Service::LoadBalancer, Choice { url: Some("https://lb".into()), ..Choice::default() })];
    assert_eq!(view(&["public"], overridden.clone(), token()), ("public".into(), false));
    let mut listed = token();
    listed["catalog"][5] = json!({"type": "load-balancer", "endpoints": listed["catalog"][1]["endpoints"]});
    assert_eq!(view(&["public"], overridden, listed), ("public".into(), true));
}
