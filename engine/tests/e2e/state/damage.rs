//! A state that is torn, too new, or cannot be saved.

use super::s3::Condition;
use super::*;
use crate::harness::scene;

#[test]
fn a_state_that_does_not_open_names_the_copy_that_does() {
    let ((cloud, _, mut user), (key, _)) = (scene(), age_key());
    user.set("RKE2W_STATE_KEY", &key);
    user.apply().succeeds();
    let path = user.folder().join(STATE);
    let whole = std::fs::read(&path).unwrap();
    let newer = age::encrypt(&key.parse::<age::x25519::Identity>().unwrap().to_public(), br#"{"format":2,"state":0}"#);
    cloud.take_requests();

    for (bytes, words) in
        [(&whole[..whole.len() / 2], "is damaged"), (&[], "is damaged"), (&newer.unwrap(), "format 2")]
    {
        std::fs::write(&path, bytes).unwrap();
        user.apply().fails().says(words).says(".rke2w/demo.age.previous opens");
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
    assert_eq!(cloud.take_writes(), [""; 0]);

    std::fs::copy(path.with_extension("age.previous"), &path).unwrap();
    user.destroy().succeeds();
    assert_eq!(servers(&cloud), 0);
}

/// A limit on the size of files fails a write half-way, as a full disk does.
#[test]
fn a_write_that_runs_out_of_room_changes_nothing() {
    let (_cloud, _, user) = scene();
    user.apply().succeeds();
    let before = files_under(&user.folder());
    let script = format!("trap '' XFSZ; ulimit -f 2; exec \"$0\" state recipients add {}", age_key().1);
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_rke2w")]).current_dir(user.folder()).env_clear();
    let output = shell.envs(&user.variables).output().unwrap();

    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && said.contains("cannot save") && said.contains("free space"), "{said}");
    assert_eq!(files_under(&user.folder()), before);
}

#[test]
fn a_bucket_that_fills_up_stops_the_run_and_the_next_one_finishes() {
    let (cloud, s3) = (Double::start(), S3::start(Condition::Honoured));
    let user = teammate(&cloud, &s3, &age_key().0);
    s3.bucket().changes_left = Some(7);
    user.apply().fails().says("cannot save s3://states/team/demo.age").says("make room").says("may still be held");
    s3.bucket().changes_left = None;
    user.apply().succeeds();
    assert_eq!((servers(&cloud), s3.keys().len()), (2, 2));
}
