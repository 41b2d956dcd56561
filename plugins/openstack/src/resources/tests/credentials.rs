use rke2w_sdk::resources::BucketKeySpec;

use super::*;
use crate::script::roles;

const PATH: &str = "/identity/users/user/application_credentials";

fn with_roles<'a>(script: &'a Script, names: &str) -> Cluster<'a> {
    let mut cluster = cluster(script);
    cluster.api.session.roles = roles(names);
    cluster
}

fn credential(names: &str) -> Value {
    json!({"application_credential": {"id": "app", "secret": "s3cret", "roles": roles(names)}})
}

fn key() -> Spec {
    Spec::BucketKey(BucketKeySpec { secret: "s3cret".into() })
}

#[test]
fn an_administrators_cluster_gets_a_members_credential_and_no_s3_key() {
    let script = Script::new().on(&format!("POST {PATH}"), 201, credential("member reader"));
    let cluster = with_roles(&script, "admin manager member reader");
    assert_eq!(cluster.create("cloud", Spec::Credential).unwrap().detail, Detail::Secret("s3cret".into()));
    assert_eq!(
        script.body(0)["application_credential"]["roles"],
        json!([{"id": "id-of-member"}, {"id": "id-of-reader"}])
    );

    let error = cluster.create("snapshots", key()).unwrap_err();
    assert!(error.kind == ErrorKind::Forbidden && error.message.contains("the roles admin, manager"), "{error:?}");
}

#[test]
fn a_login_that_is_only_an_administrator_gets_no_credential() {
    let error = with_roles(&Script::new(), "admin").create("cloud", Spec::Credential).unwrap_err();
    assert!(error.kind == ErrorKind::Forbidden && error.message.contains("only the role admin"), "{error:?}");
    assert!(error.hint.unwrap().contains("`member`"));
}

#[test]
fn a_credential_whose_roles_imply_a_managers_is_revoked() {
    let script = Script::new().on(&format!("POST {PATH}"), 201, credential("owner manager"));
    let script = script.on(&format!("DELETE {PATH}/app"), 204, json!(""));
    let error = with_roles(&script, "owner manager").create("cloud", Spec::Credential).unwrap_err();
    assert!(error.message.contains("imply the role manager"), "{error:?}");
}

#[test]
fn a_plan_hears_of_the_roles_unless_it_only_replaces_a_key() {
    let count = |names: &str, specs: &[Spec]| {
        let changes: Vec<_> =
            specs.iter().map(|spec| Change::Create(ready("id".into(), "key", spec.clone()))).collect();
        preflight(&Session { roles: roles(names), ..Session::default() }, &changes).len()
    };
    let new_cluster = [Spec::Credential, key(), Spec::Bucket];
    assert_eq!(["member", "admin member", "admin"].map(|names| count(names, &new_cluster)), [0, 1, 2]);
    assert_eq!(count("admin member", &[Spec::Credential, key()]), 0);
}

#[test]
fn a_credentials_rights_are_named_if_it_can_be_seen() {
    let inspect =
        |status, body| inspect_credential(&Script::new().on(&format!("GET {PATH}/app"), status, body).api(), "app");
    assert_eq!(inspect(200, credential("admin member")), Ok(Some("the role admin".into())));
    assert_eq!(
        [inspect(200, credential("member")), inspect(403, json!({})), inspect(404, json!({}))],
        [const { Ok(None) }; 3]
    );
    assert_eq!(inspect(503, json!("")).unwrap_err().kind, ErrorKind::Transient);

    let script = Script::new();
    let mut api = script.api();
    (api.session.credential_id, api.session.roles) = (Some("app".into()), roles("manager"));
    assert_eq!(inspect_credential(&api, "app"), Ok(Some("the role manager".into())));
}
