//! Where secrets must never be, and how the state keeps them.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::*;
use itertools::Itertools;
use serde_json::Value;

use crate::harness::{User, files_under, scene};
use crate::json::Fields;

const PASSWORD: &str = r#"pa$$ #w;o"r'd\ `é`"#;
const STATE: &str = ".rke2w/demo.age";

fn key_path(user: &User) -> std::path::PathBuf {
    let folder = user.home().join(".config/rke2w");
    folder.join(files_under(&folder).into_keys().exactly_one().unwrap())
}

/// Decrypts the state with nothing but `age` and the user's key.
fn read_state(user: &User) -> Value {
    let key = std::fs::read_to_string(key_path(user)).unwrap();
    let key: age::x25519::Identity = key.lines().find_map(|line| line.parse().ok()).unwrap();
    serde_json::from_slice(&age::decrypt(&key, &files_under(&user.folder())[STATE]).unwrap()).unwrap()
}

/// Every text in the state under a name that ends in `token`.
fn tokens_in(state: &Value) -> Vec<String> {
    let fields = state.as_object().into_iter().flatten();
    let tokens = |(name, value): (&String, &Value)| match value {
        Value::String(text) if name.ends_with("token") => vec![text.clone()],
        _ => tokens_in(value),
    };
    fields.flat_map(tokens).collect()
}

/// With each file that it writes decoded too.
fn user_data(server: &Value) -> String {
    fn unpack(encoded: &str) -> String {
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();
        let mut text = String::new();
        match flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text) {
            Ok(_) => text,
            Err(_) => String::from_utf8(bytes).unwrap(),
        }
    }
    let text = unpack(server["_request"].text("user_data"));
    assert!(text.starts_with("#cloud-config"), "{text}");
    let config: Value = serde_yaml::from_str(&text).unwrap();
    let encoded = config.list("write_files").iter().filter(|file| file.text("encoding").ends_with("64"));
    format!("{text}{}", encoded.map(|file| unpack(file.text("content"))).join("\n"))
}

#[test]
fn no_secret_is_printed_sent_to_a_machine_or_left_on_disk() {
    let (cloud, api, mut user) = scene();
    cloud.operate(|world| world.set_password("demo", PASSWORD));
    user.set("OS_PASSWORD", PASSWORD);
    let run = |command: &str| (command.to_owned(), user.run(&format!("{command} -v")).succeeds().text());

    let commands =
        ["apply --machines-only --yes", "plan --machines-only", "plan --machines-only --json", "render --out out"];
    let mut places = Vec::from(commands.map(run));
    let state = read_state(&user);
    places.push(("the cloud's listings".into(), api.inventory().text()));
    for folder in [user.folder(), user.home()] {
        places.extend(
            files_under(&folder).into_iter().map(|(path, bytes)| (path, String::from_utf8_lossy(&bytes).into())),
        );
    }
    let mut secrets = tokens_in(&state);
    assert!(secrets.len() >= 2, "the state has the servers' token and the agents'");
    cloud.operate(|world| {
        places.extend(world.rows("servers").iter().map(|server| ("user-data".into(), user_data(server))));
        secrets.push(world.rows("application_credentials")[0].text("_secret").into());
    });
    assert!(secrets.iter().all(|secret| state.to_string().contains(secret)));
    places.push(run("destroy --machines-only --yes"));
    let requests = cloud.take_requests();
    secrets.extend(requests.iter().filter_map(|request| request.header("x-auth-token")).unique().map(String::from));
    let after_login = requests.iter().filter(|request| !request.is_login());
    places.extend(after_login.map(|request| (request.line(), format!("{} {}", request.line(), request.body))));

    // Its start reads the same under any escaping.
    let password = &PASSWORD[..8];
    assert!(!state.to_string().contains(password), "the state holds the user's password");
    for ((place, text), secret) in places.iter().cartesian_product(secrets.iter().map(String::as_str).chain([password]))
    {
        assert!(!text.contains(secret), "{place} holds the secret {secret}");
    }
}

#[test]
fn a_refused_password_is_not_printed() {
    let (_cloud, _, mut user) = scene();
    user.set("OS_PASSWORD", PASSWORD);
    user.run("plan --machines-only -v").fails().never_says(&PASSWORD[..8]);
}

#[test]
fn the_state_is_private_and_its_key_is_told_once() {
    let (_cloud, _, user) = scene();
    let first = user.apply().succeeds();
    let key = key_path(&user);

    assert!(first.stderr.contains(key.to_str().unwrap()), "{first}");
    user.apply().succeeds().never_says(key.to_str().unwrap());
    for path in [key, user.folder().join(STATE)] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{}", path.display());
    }
}

#[test]
fn a_state_that_cannot_be_read_is_never_taken_for_none() {
    let (cloud, _, user) = scene();
    user.apply().succeeds();
    let (key, state) = (key_path(&user), files_under(&user.folder())[STATE].clone());
    std::fs::remove_file(&key).unwrap();
    cloud.take_requests();

    user.apply().fails().says(key.to_str().unwrap());
    user.destroy().fails().says(key.to_str().unwrap());
    assert_eq!(cloud.take_writes(), [""; 0]);
    assert_eq!(files_under(&user.folder())[STATE], state);
}
