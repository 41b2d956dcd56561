use super::*;

const TOML: &str = r#"defaultaccount = "work"

[[accounts]]
  name = "home"
  key = "EXOhome"
  secretCommand = ["pass", "exoscale"]

[[accounts]]
  name = "work"
  key = "EXOwork"
  secret = "toml-secret"
  defaultZone = "de-fra-1"
"#;
const INI: &str =
    "; ours\n[cloudstack]\nendpoint = https://api.exoscale.com/v1\nKey: EXOini\nsecret = \"ini_se-cret\" # old\n";

fn sources(files: &[(&str, &str)], variables: &[(&str, &str)]) -> LoginSources {
    let file = |&(name, contents): &(&str, &str)| LoginFile {
        name: name.into(),
        path: name.into(),
        contents: contents.into(),
    };
    LoginSources {
        files: files.iter().map(file).collect(),
        variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        cloud: None,
        region: None,
        default_region: None,
        default_endpoint: None,
    }
}

fn picked(sources: &LoginSources) -> String {
    match select(sources) {
        Ok(login) => {
            let Access { origin, key, secret, .. } = serde_json::from_slice(&login.data).unwrap();
            format!("{key} {secret} {origin}")
        }
        Err(LoginError::Invalid(error)) => error.message,
        Err(LoginError::NeedsSecret(missing)) => missing.prompt,
    }
}

#[test]
fn the_most_deliberate_source_wins() {
    let files = [("exoscale", TOML), ("cloudstack", INI)];
    let variables = [(KEY, "EXOenv\r"), (SECRET, "env-secret")];
    assert_eq!(picked(&sources(&files, &[])), "EXOwork toml-secret https://api-de-fra-1.exoscale.com");
    assert_eq!(picked(&sources(&files, &variables)), "EXOenv env-secret https://api-ch-gva-2.exoscale.com");
    assert!(picked(&sources(&files, &[("CLOUDSTACK_CONFIG", "/tmp/pipe")])).starts_with("EXOini ini_se-cret "));
    assert!(picked(&sources(&[("explicit", INI)], &variables)).starts_with("EXOini "));
    let in_vienna = LoginSources { region: Some("at-vie-1".into()), ..sources(&[("explicit", TOML)], &[]) };
    assert_eq!(picked(&in_vienna), "EXOwork toml-secret https://api-at-vie-1.exoscale.com");
}

#[test]
fn the_variables_have_all_the_names_that_exo_knows() {
    let with = |variables: &[(&str, &str)]| picked(&sources(&[("exoscale", TOML)], variables));
    for (key, secret) in KEYS.into_iter().cycle().zip(SECRETS) {
        assert!(with(&[(key, "EXOenv"), (secret, "s")]).starts_with("EXOenv s "), "{key} {secret}");
        assert!([key, secret].iter().all(|name| include_str!("../../plugin.toml").contains(&format!("\"{name}\""))));
    }
    assert!(
        with(&[("CLOUDSTACK_KEY", "EXOlast"), ("EXOSCALE_KEY", "EXOfirst"), (SECRET, "s")]).starts_with("EXOfirst")
    );
    assert!(with(&[(KEY, ""), ("EXOSCALE_KEY", "EXOhidden"), (SECRET, "s")]).starts_with("EXOwork "));
}

#[test]
fn no_account_stands_in_for_the_one_that_is_named() {
    let only = "[[accounts]]\nname = 'home'\nkey = 'EXOhome'\nsecret = 's'\n";
    let of_toml = |text: String| picked(&sources(&[("exoscale", &text)], &[]));
    assert_eq!(of_toml(format!("defaultAccount = 'work'\n{only}")), "exoscale has no account `work`");
    assert!(picked(&sources(&[("cloudstack", INI)], &[(ACCOUNT, "work")])).contains("there is no exoscale.toml"));

    let at = |url: &str| of_toml(format!("{only}endpoint = '{url}'"));
    assert!(at("https://ppapi-ch-gva-2.exoscale.com/v2").starts_with("the `endpoint` of account \"home\" in exoscale"));
    for public in ["https://api.exoscale.com/v1", "https://api-de-fra-1.exoscale.com/v2"] {
        assert!(at(public).starts_with("EXOhome "), "{public}");
    }
}

#[test]
fn a_zone_that_exo_would_take_is_noticed() {
    let doubt = |region: Option<&str>, variables: &[(&str, &str)]| {
        let sources = LoginSources { region: region.map(Into::into), ..sources(&[("exoscale", TOML)], variables) };
        serde_json::from_slice::<Access>(&select(&sources).unwrap().data).unwrap().other_zone.unwrap_or_default()
    };
    assert_eq!(doubt(None, &[]), "");
    assert_eq!(doubt(None, &[(ZONE, "at-vie-1")]), "EXOSCALE_ZONE points to at-vie-1");
    assert_eq!(doubt(Some("ch-dk-2"), &[(ZONE, "at-vie-1")]), "");
    assert!(doubt(None, &[(KEY, "EXOenv"), (SECRET, "s")]).ends_with("\"work\" in exoscale points to de-fra-1"));
    let endpoint = [(ENDPOINT, "https://api-ch-gva-2.exoscale.com/v2")];
    assert_eq!(doubt(Some("ch-dk-2"), &endpoint), "EXOSCALE_API_ENDPOINT points to ch-gva-2");
}

#[test]
fn line_ends_and_trailing_blanks_change_nothing() {
    for text in [TOML, INI] {
        let pick = |text: &str| picked(&sources(&[("explicit", text)], &[]));
        for saved in [text.replace('\n', "\r\n"), text.replace('\n', " \t\n"), text.trim_end().to_owned()] {
            assert_eq!(pick(&saved), pick(text));
        }
    }
}

#[test]
fn a_secret_that_a_command_would_give_is_asked_for() {
    let home =
        |variables| picked(&LoginSources { cloud: Some("home".into()), ..sources(&[("exoscale", TOML)], variables) });
    assert_eq!(home(&[]), "Secret of account \"home\" in exoscale");
    assert!(home(&[(SECRET, "typed")]).starts_with("EXOhome typed "));
    assert!(home(&[(KEY, "EXOother"), (SECRET, "of-the-other")]).starts_with("Secret of"));
}

#[test]
fn a_mistake_is_placed_and_never_quoted() {
    let said = |name, text| picked(&sources(&[(name, text)], &[]));
    assert_eq!(said("exoscale", "[[accounts]]\nsecret = hunter2\n"), "exoscale:2: this is not TOML");
    assert_eq!(said("cloudstack", "[cloudstack]\nhunter2\n"), "cloudstack:2: this is not a setting of a section");
    assert_eq!(said("cloudstack", "[a]\nkey=EXO1\n[b]\nkey=EXO2"), "cloudstack has no default account");
    let elsewhere = LoginSources { region: Some("x.example.com/".into()), ..sources(&[("cloudstack", INI)], &[]) };
    assert_eq!(picked(&elsewhere), "`x.example.com/` is not the name of a zone");
}

#[test]
fn fuzz() {
    rke2w_fuzz::run(&[TOML, INI], |text| {
        if let Err(LoginError::Invalid(error)) = select(&sources(&[("explicit", text)], &[])) {
            assert!(error.hint.is_some(), "{error:?}");
        }
    });
}
