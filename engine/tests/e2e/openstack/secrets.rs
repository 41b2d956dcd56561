//! How the state keeps secrets. `input/leaks.rs` searches all other places for them.

use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use serde_json::Value;

use crate::harness::{User, files_under, scene};

const PASSWORD: &str = r#"pa$$ #w;o"r'd\ `é`"#;
const STATE: &str = ".rke2w/demo.age";

fn key_path(user: &User) -> std::path::PathBuf {
    let folder = user.home().join(".config/rke2w");
    folder.join(files_under(&folder).into_keys().exactly_one().unwrap())
}

/// Decrypts the state with nothing but `age` and the user's key.
pub fn read_state(user: &User) -> Value {
    let key = std::fs::read_to_string(key_path(user)).unwrap();
    let key: age::x25519::Identity = key.lines().find_map(|line| line.parse().ok()).unwrap();
    serde_json::from_slice(&age::decrypt(&key, &files_under(&user.folder())[STATE]).unwrap()).unwrap()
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
