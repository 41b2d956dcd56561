//! Who can open the state.

use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::{LineEnding, PrivateKey};

use super::*;
use crate::harness::scene;

const LIST: &str = "state recipients list";

#[test]
fn a_colleague_is_added_by_ssh_key_and_removes_the_founder() {
    let (_cloud, _, mut user) = scene();
    user.run(LIST).fails().says("the first `rke2w apply`");
    let (founder, public) = age_key();
    user.set("RKE2W_STATE_KEY", &founder);
    user.apply().succeeds();
    let retired = user.folder().join(".rke2w/demo.destroyed");
    std::fs::create_dir(&retired).unwrap();
    std::fs::copy(user.folder().join(STATE), retired.join("0123456789ab.age")).unwrap();
    user.run(&format!("state recipients remove {public}")).fails().says("could no longer open");

    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32]));
    user.write("id", &key.to_openssh(LineEnding::LF).unwrap());
    user.write("id.pub", &format!("\u{feff}# the new one\r\n{} colleague\r\n", key.public_key().to_openssh().unwrap()));
    user.run("state recipients add id").fails().says("id:1").says("never a private one").never_says("OPENSSH");
    user.run(&format!("state recipients add {founder}")).fails().never_says(&founder);
    user.run("state recipients add id.pub").succeeds().says("colleague");
    user.run("state recipients remove RKE2W_STATE_KEY").fails().says("could no longer open");

    user.unset("RKE2W_STATE_KEY");
    user.run(LIST).fails().says("--identity");
    user.run("state recipients remove nobody -i id").fails().says("no recipient").says(&public);
    user.run("state recipients remove RKE2W_STATE_KEY -i id").succeeds().says("still opens").says("rke2w rotate");
    let founder: age::x25519::Identity = founder.parse().unwrap();
    let mut sealed = files_under(&user.folder().join(".rke2w"));
    sealed.retain(|name, _| name.contains(".age"));
    assert_eq!(sealed.len(), 3);
    for (name, sealed) in sealed {
        assert!(matches!(age::decrypt(&founder, &sealed), Err(age::DecryptError::NoMatchingKeys)), "{name}");
    }
    user.run("destroy --machines-only --yes -i id").succeeds();
}

#[test]
fn a_passphrase_alone_builds_a_cluster_and_lets_a_key_in() {
    const PASSPHRASE: &str = "a long passphrase, with é and $";
    let (cloud, _, mut user) = scene();
    user.set("RKE2W_STATE_KEY", "");
    user.set("RKE2W_STATE_PASSPHRASE", "short");
    user.apply().fails().says("fewer than 12");
    assert_eq!(cloud.take_writes(), [""; 0]);
    user.set("RKE2W_STATE_PASSPHRASE", PASSPHRASE);
    user.run("apply --machines-only --yes -v").succeeds().never_says(PASSPHRASE);
    assert!(files_under(&user.home()).is_empty());

    let (key, public) = age_key();
    let listing = user.run(&format!("state recipients add {public} laptop --json")).succeeds().json();
    assert_eq!(listing["recipients"][0]["passphrase"], true);
    user.unset("RKE2W_STATE_PASSPHRASE");
    user.set("RKE2W_STATE_KEY", "not-a-key");
    user.run(LIST).fails().says("RKE2W_STATE_KEY holds no age key").never_says("not-a-key");
    user.set("RKE2W_STATE_KEY", format!("# public key: {public}\n{key}\n"));
    user.has_nothing_to_do();
}

#[test]
fn a_user_without_an_ssh_key_is_told_that_one_key_opens_the_state() {
    let (_cloud, _, mut user) = scene();
    user.unset("RKE2W_STATE_KEY");
    user.apply().succeeds().says("Only one key opens the state").says("rke2w state recipients add");
}
