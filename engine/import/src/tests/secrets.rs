use serde_json::json;

use super::{attempt, imported, zifeo, zifeo_with};

const SECRET: &str = "hunter2-Xq7";

#[test]
fn no_route_brings_a_secret_to_the_output() {
    let declarations = format!(
        r#"variable "plain" {{ sensitive = true }}
           variable "db_password" {{}}
           variable "api_token" {{}}
           locals {{
             marked   = sensitive("{SECRET}")
             innocent = "{SECRET}"
             login    = {{ user = "me", password = "{SECRET}" }}
           }}"#
    );
    let tfvars = format!("plain = \"{SECRET}\"\ndb_password = \"{SECRET}\"");
    let yaml = format!("clientSecret: {SECRET}");
    let sources = ["var.plain", "var.db_password", "var.api_token", "local.marked", "local.login.password"];
    let sources = sources.into_iter().chain([r#"yamldecode(file("values.yaml")).clientSecret"#]);
    let uses = [
        "additional_san = [@]",
        "additional_san = [upper(@), substr(@, 0, 9), nonsensitive(@), base64encode(@), jsonencode([@])]",
        r#"additional_san = split("-", "a${@}")"#,
        "cilium_values = { (@) = 1 }",
        "cilium_values = { for it in [@] : it => it }",
        "kubelet_config = <<END\nmaxPods: ${@}\nEND",
        "kubelet_config = <<END\n${@}: [\nEND",
        r#"kubelet_config = templatefile("plain.tpl", { it = @ })"#,
        "manifests_folder = @",
        "manifests = { a = file(@), b = \"x: ${@}\", c = templatefile(\"plain.tpl\", { it = @ }) }",
        "for_each = toset([@])",
        "not_an_input = @",
    ];
    let derived = sources.flat_map(|source| uses.map(|it| zifeo(&it.replace('@', source))));
    let literal = [
        zifeo(
            "s3_backup = { endpoint = \"s3.example.com\", access_secret = local.innocent }\n additional_san = [local.innocent]",
        ),
        zifeo(&format!("manifests = {{ a = <<END\nkind: Secret\ndata: {SECRET}\nEND\n }}")),
        zifeo(&format!(
            "registries = {{ mirrors = {{ a = {{ endpoint = [\"https://me:{SECRET}@example.com\"] }} }} }}"
        )),
        zifeo(&format!("ssh_authorized_keys = [\"-----BEGIN OPENSSH PRIVATE KEY----- {SECRET}\"]")),
        zifeo_with("", &format!("rke2_config = \"token: {SECRET}\"")),
        zifeo_with("", &format!("rke2_config = \"kubelet-arg: [oidc-client-secret={SECRET}]\"")),
        zifeo_with("", &format!("rke2_config = \"a: [{SECRET}\"")),
        zifeo(&format!("broken = \"{SECRET}")),
    ];
    for root in derived.chain(literal) {
        let files = [
            ("main.tf", root.as_str()),
            ("variables.tf", &declarations),
            ("terraform.tfvars", &tfvars),
            ("$TF_VAR_api_token", SECRET),
            ("values.yaml", &yaml),
            ("plain.tpl", "it: ${it}"),
        ];
        let output = attempt(&files).map_or_else(|problem| format!("{problem:?}"), |draft| draft.all_text());
        assert!(!output.to_lowercase().contains("hunter2"), "{root}\n{output}");
    }
}

#[test]
fn secret_settings_name_variables_whether_or_not_the_root_has_the_values() {
    let inputs = r#"
        registries = { configs = { "hub.example.com:5000" = { auth = { username = "pull", password = var.unset } } } }
        manifests  = { app = templatefile("app.yaml.tpl", { host = "example.org", db_password = "literal" }) }"#;
    let draft = imported(&[("main.tf", &zifeo(inputs)), ("app.yaml.tpl", "a: ${host}\nb: ${db_password}")]);
    assert_eq!(
        draft.cluster["registries"]["configs"]["hub.example.com:5000"]["auth"],
        json!({ "username": "pull", "password": { "env": "REGISTRY_HUB_EXAMPLE_COM_5000_PASSWORD" } })
    );
    assert_eq!(
        draft.cluster["manifests"],
        json!([{ "path": "./app.yaml.tpl", "values": { "db_password": { "env": "MANIFEST_APP_DB_PASSWORD" }, "host": "example.org" } }])
    );
}

#[test]
fn a_secret_name_conceals_all_that_is_under_it() {
    let locals = format!(
        r#"locals {{
        db_secret = {{ value = "{SECRET}1" }}
        passwords = {{ db = "{SECRET}2" }}
        db_pass   = "{SECRET}3"
        bypass    = "readable"
    }}"#
    );
    let inputs = format!(
        r#"additional_san = [local.db_secret.value, local.passwords.db, local.db_pass, local.bypass, "TOKEN=true{SECRET}"]"#
    );
    let text = imported(&[("main.tf", &(zifeo(&inputs) + &locals))]).all_text();
    assert!(!text.contains(SECRET) && text.contains("readable"), "{text}");
}
