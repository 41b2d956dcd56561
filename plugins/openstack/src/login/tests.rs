use rke2w_sdk::driver::MissingSecret;
use serde_json::{Value, json};

use super::*;

const KEYSTONE: &str = "http://127.0.0.1:25000/v3";
const PASSWORD: (&str, &str) = ("OS_PASSWORD", "demo-password");

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn sources(files: &[(&str, &str)], variables: &[(&str, &str)]) -> LoginSources {
    let file = |&(name, contents): &(&str, &str)| LoginFile {
        name: name.into(),
        path: format!("./{name}"),
        contents: contents.into(),
    };
    LoginSources {
        files: files.iter().map(file).collect(),
        variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        cloud: None,
        region: None,
        default_region: Some("dc3-a".into()),
        default_endpoint: Some("https://default.test/v3".into()),
    }
}

fn account(sources: &LoginSources) -> Account {
    crate::unpack(&select(sources).unwrap().data).unwrap()
}

fn refusal(sources: &LoginSources) -> String {
    match select(sources) {
        Err(LoginError::Invalid(error)) => error.message,
        other => panic!("{other:?}"),
    }
}

fn demo(user_domain: &Value, project_domain: &Value) -> Value {
    let user = json!({"name": "demo", "domain": user_domain, "password": "demo-password"});
    json!({
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": "demo", "domain": project_domain}},
    })
}

#[test]
fn each_shape_of_file_logs_in_however_it_was_saved() {
    let (name, id) = (json!({"name": "Default"}), json!({"id": "default"}));
    for (file, auth) in [
        ("horizon-clouds.yaml", demo(&name, &id)),
        ("horizon-openrc.sh", demo(&name, &id)),
        ("ovh-openrc.sh", demo(&name, &name)),
        ("regions-clouds.yaml", demo(&id, &id)),
        ("anchors-clouds.yaml", demo(&name, &name)),
    ] {
        let clean = fixture(file);
        for text in [clean.replace('\n', " \t\n\n"), clean] {
            let account = account(&sources(&[("explicit", &text)], &[PASSWORD]));
            assert_eq!(account.auth, auth, "{file}");
            assert_eq!(account.endpoint, KEYSTONE, "{file}");
            assert_eq!(account.region.unwrap(), "dc3-a", "{file}");
            assert_eq!(account.interface, "public", "{file}");
        }
    }
}

#[test]
fn a_missing_password_is_asked_for() {
    for (name, file) in [("clouds", "horizon-clouds.yaml"), ("explicit", "horizon-openrc.sh")] {
        let text = fixture(file);
        let missing =
            MissingSecret { variable: "OS_PASSWORD".into(), prompt: "Password of demo in project demo".into() };
        let without = sources(&[(name, &text)], &[("OS_PASSWORD", "")]);
        assert_eq!(select(&without), Err(LoginError::NeedsSecret(missing)));

        let password = " $#;\"'\\` ";
        let with = sources(&[(name, &text)], &[("OS_PASSWORD", password)]);
        assert_eq!(select(&with).unwrap().secrets, [password]);
        assert_eq!(account(&with).auth["identity"]["password"]["user"]["password"], password);
    }
}

#[test]
fn a_name_or_the_clusters_region_picks_an_entry() {
    let mut sources = sources(&[("clouds", &fixture("infomaniak-clouds.yaml"))], &[]);
    assert_eq!(refusal(&sources), "./clouds has several clouds: demo-dc3-a, demo-dc4-a");
    sources.region = Some("dc4-a".into());
    assert_eq!(account(&sources).origin, "cloud \"demo-dc4-a\" in ./clouds");
    sources.variables.push(("OS_CLOUD".into(), "demo-dc3-a".into()));
    assert_eq!(account(&sources).origin, "cloud \"demo-dc3-a\" in ./clouds");
    assert_eq!(account(&sources).region.unwrap(), "dc4-a");
    sources.cloud = Some("other".into());
    assert!(refusal(&sources).contains("no cloud \"other\", only: demo-dc3-a, demo-dc4-a"));
}

#[test]
fn secure_yaml_is_merged_key_by_key() {
    let (clouds, secure) = (fixture("split/clouds.yaml"), fixture("split/secure.yaml"));
    let domain = json!({"name": "Default"});
    let both = sources(&[("clouds", &clouds), ("secure", &secure)], &[]);
    assert_eq!(account(&both).auth, demo(&domain, &domain));
    assert_eq!(account(&sources(&[("clouds", &clouds)], &[PASSWORD])).secret, "see-secure-yaml");
}

#[test]
fn a_listed_region_brings_its_values_and_an_unlisted_one_is_refused() {
    let mut sources = sources(&[("clouds", &fixture("regions-clouds.yaml"))], &[]);
    sources.region = Some("dc4-a".into());
    assert_eq!(account(&sources).interface, "internal");
    sources.region = Some("dc5-a".into());
    assert!(refusal(&sources).ends_with("\"dc5-a\", only: dc3-a, dc4-a"));
}

#[test]
fn an_application_credential_sends_no_scope() {
    let text = fixture("appcred-clouds.yaml") + "    project_name: demo\n";
    let credential = json!({"id": "APP_ID", "secret": "APP_SECRET"});
    assert_eq!(
        account(&sources(&[("clouds", &text)], &[("OS_PROJECT_NAME", "demo")])).auth,
        json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
    );
}

#[test]
fn a_projects_id_wins_and_a_numeric_name_stays_text() {
    let project = |text: &str| {
        let stale = [PASSWORD, ("OS_PROJECT_ID", "stale"), ("OS_PROJECT_DOMAIN_NAME", "Corp")];
        account(&sources(&[("explicit", text)], &stale)).auth["scope"]["project"].clone()
    };
    let (horizon, ovh) = (fixture("horizon-clouds.yaml"), fixture("ovh-openrc.sh"));
    assert_eq!(project(&horizon.replace("project_domain_id: default", "project_id: 1e5")), json!({"id": "1e5"}));
    assert_eq!(project(&format!("{ovh}export OS_TENANT_ID=abc")), json!({"id": "abc"}));
    assert_eq!(
        project(&format!("{ovh}export OS_TENANT_NAME=0123456789012345")),
        json!({"name": "0123456789012345", "domain": {"name": "Corp"}})
    );
}

#[test]
fn variables_are_a_login_with_any_spelling_of_the_domain() {
    let file = fixture("anchors-clouds.yaml");
    let (name, id) = (json!({"name": "n"}), json!({"id": "i"}));
    for (domains, expected) in [
        (&[("OS_USER_DOMAIN_NAME", "n")][..], demo(&name, &name)),
        (&[("OS_PROJECT_DOMAIN_ID", "i")], demo(&id, &id)),
        (&[("OS_DOMAIN_NAME", "n"), ("OS_DOMAIN_ID", "i")], demo(&id, &id)),
        (&[("OS_DOMAIN_ID", "i"), ("OS_USER_DOMAIN_NAME", "n")], demo(&name, &id)),
    ] {
        let variables = [&[("OS_USERNAME", "demo"), ("OS_TENANT_NAME", "demo"), PASSWORD], domains];
        let account = account(&sources(&[("clouds", &file)], &variables.concat()));
        assert_eq!(account.auth, expected);
        assert_eq!(account.endpoint, "https://default.test/v3");
    }
}

#[test]
fn a_token_is_scoped_and_other_methods_are_refused_by_name() {
    let token = sources(&[], &[("OS_TOKEN", "t"), ("OS_PROJECT_ID", "p")]);
    assert_eq!(
        account(&token).auth,
        json!({"identity": {"methods": ["token"], "token": {"id": "t"}}, "scope": {"project": {"id": "p"}}})
    );
    let oidc = sources(&[], &[("OS_AUTH_URL", KEYSTONE), ("OS_AUTH_TYPE", "v3oidcpassword")]);
    assert!(refusal(&oidc).contains("\"v3oidcpassword\" is not supported"));
}

#[test]
fn a_vendors_profile_and_tls_settings_are_read() {
    let clouds = r#"{"clouds": {"c": {"profile": "v", "region_name": "R", "verify": false,
        "cacert": "~/ca.pem", "cert": "c.pem", "auth": {"username": "u", "password": "p"}}}}"#;
    assert!(refusal(&sources(&[("clouds", clouds)], &[])).contains("its profile \"v\""));

    let public = "public-clouds: {v: {auth: {auth_url: 'https://{region_name}.test/identity/'}}}";
    let login = select(&sources(&[("clouds", clouds), ("public", public)], &[])).unwrap();
    assert_eq!(login.endpoint, "https://R.test/identity/v3");
    let tls = Tls {
        ca_file: Some("~/ca.pem".into()),
        client_identity: Some(("c.pem".into(), "c.pem".into())),
        insecure: true,
        fingerprint: None,
    };
    assert_eq!(login.tls, tls);
}

#[test]
fn a_bad_source_is_named_with_its_place() {
    for (text, message) in [
        ("clouds:\n  a:\n\t- b: [", "./explicit:3: "),
        ("clouds:\n", "./explicit has no entry"),
        ("", "./explicit holds no OpenStack login"),
        ("\nOS_AUTH_URL=$(lookup)", "./explicit:2: only running the file would give OS_AUTH_URL"),
        ("OS_AUTH_URL=cloud.test", "./explicit: the auth URL does not start with"),
        ("OS_AUTH_URL=https://cloud.test/v2.0/", "./explicit: the auth URL is Keystone v2's"),
        ("OS_AUTH_URL=https://cloud.test", "./explicit: there is no username"),
    ] {
        let refusal = refusal(&sources(&[("explicit", text)], &[]));
        assert!(refusal.starts_with(message), "{refusal}");
    }
    assert_eq!(refusal(&sources(&[], &[PASSWORD])), "found no OpenStack login");
}

#[test]
fn yaml_is_told_from_an_rc_file_however_its_first_key_is_written() {
    let entry = "{c: {auth: {username: demo, password: p}}}";
    for text in [format!("\"clouds\": {entry}"), format!("clouds : {entry}"), format!("# ours\n{{clouds: {entry}}}")] {
        assert_eq!(account(&sources(&[("explicit", &text)], &[])).origin, "cloud \"c\" in ./explicit");
    }
}

fn fuzz_with(names: &[&str]) {
    let samples: Vec<_> = names.iter().map(|name| fixture(name)).collect();
    rke2w_fuzz::run(&samples.iter().map(String::as_str).collect::<Vec<_>>(), |text| {
        if let Err(LoginError::Invalid(error)) = select(&sources(&[("explicit", text), ("secure", text)], &[PASSWORD]))
        {
            assert!(error.message.contains("./explicit") && error.hint.is_some(), "{error:?}");
        }
    });
}

#[test]
fn fuzz_rc_files() {
    fuzz_with(&["horizon-openrc.sh", "ovh-openrc.sh"]);
}

#[test]
fn fuzz_clouds_yaml() {
    fuzz_with(&["anchors-clouds.yaml", "appcred-clouds.yaml", "regions-clouds.yaml"]);
}
