use super::{Disk, Request, import, imported, refusal, request, zifeo};

#[test]
fn the_sources_of_a_variable_rank_as_in_terraform() {
    let root = zifeo("floating_pool = var.pool") + r#"variable "pool" { default = "default" }"#;
    let ascending = [
        ("$TF_VAR_pool", "environment", "environment"),
        ("terraform.tfvars", r#"pool = "plain""#, "plain"),
        ("terraform.tfvars.json", r#"{ "pool": "json" }"#, "json"),
        ("a.auto.tfvars.json", r#"{ "pool": "a" }"#, "a"),
        ("b.auto.tfvars", r#"pool = "b""#, "b"),
    ];
    let mut files = vec![("main.tf", root.as_str()), ("prod.tfvars", r#"pool = "prod""#)];
    let draft = imported(&files);
    assert_eq!(draft.cluster["network"]["external"], "default");
    assert!(draft.reason_for("prod.tfvars").contains("--var-file"));
    for (name, text, value) in ascending {
        files.insert(0, (name, text));
        assert_eq!(imported(&files).cluster["network"]["external"], value);
    }
    for request in [request("prod.tfvars"), Request { var_files: &["prod.tfvars".into()], ..request(".") }] {
        assert_eq!(import(&request, &Disk(&files)).unwrap().cluster["network"]["external"], "prod");
    }
}

#[test]
fn an_override_changes_single_inputs() {
    let files = [("a_override.tf", "module \"k8s\" {\n name = \"other\"\n}"), ("main.tf", &zifeo(""))];
    let cluster = imported(&files).cluster;
    assert_eq!((&cluster["name"], &cluster["agents"][0]["name"]), (&"other".into(), &"work".into()));
}

#[test]
fn one_file_uses_its_neighbours_values_but_not_their_modules() {
    let neighbour = zifeo("").replace("k8s", "second") + r#"locals { pool = "public" }"#;
    let files = [("main.tf", &*zifeo("floating_pool = local.pool")), ("other.tf", &neighbour)];
    let draft = import(&request("main.tf"), &Disk(&files)).unwrap();
    assert_eq!(draft.cluster["network"]["external"], "public");
    assert!(draft.reason_for("module.second").contains("name the folder"));
}

#[test]
fn a_module_is_known_by_any_source() {
    for source in ["../..", "git::https://git.example.com/ops/fork.git?ref=v5.1.0", "git@example.com:ops/k8s.git"] {
        let root = zifeo(r#"floating_pool = "ext""#).replace("zifeo/rke2/openstack", source);
        assert_eq!(imported(&[("main.tf", &root)]).cluster["name"], "shop", "{source}");
    }
    let foreign = zifeo(r#"floating_pool = "ext""#).replace("zifeo/rke2", "someone/k3s");
    assert!(refusal(&[("main.tf", &foreign)]).message.contains("no Terraform module that `import` supports"));
}

#[test]
fn one_of_several_clusters_is_chosen_by_name() {
    let root = zifeo(r#"for_each = toset(["test", "live"])"#).replace(r#""shop""#, "each.key");
    let files = [("main.tf", root.as_str())];
    assert_eq!(refusal(&files).hint.unwrap(), "pass --module with one of: k8s.live, k8s.test");
    let draft = import(&Request { module: Some("k8s.test"), ..request(".") }, &Disk(&files)).unwrap();
    assert_eq!(draft.cluster["name"], "test");
}

#[test]
fn a_root_that_cannot_be_read_is_refused_with_its_place() {
    let root = zifeo("");
    for (name, text, cause, line) in [
        ("more.tf.json", "{}", "JSON syntax", None),
        ("more.tf", &*format!("\n{root}"), "module \"k8s\" is defined twice", Some(2)),
        ("more.tf", "locals {\n  a = “b”\n}", "not valid HCL", Some(2)),
        ("terraform.tfvars", "\nvariable \"a\" {}", "holds no blocks", Some(2)),
        ("terraform.tfvars.json", "{\n\"a\": }", "not a JSON object", Some(2)),
    ] {
        let problem = refusal(&[("main.tf", &root), (name, text)]);
        assert!(problem.message.contains(cause), "{problem:?}");
        assert_eq!(problem.place.map(|place| (place.line, place.text)), line.map(|line| (line, None)));
    }
}
