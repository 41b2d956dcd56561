use rke2w_core::spec::blank;
use serde_json::{Value as Json, json};

use super::{imported, refusal, zifeo};

/// Through an input that is passed on as it is.
fn value_in(expression: &str, rest: &str, files: &[(&str, &str)]) -> Json {
    let root = zifeo(&format!("cilium_values = {{\n it = {expression}\n }}")) + rest;
    imported(&[&[("main.tf", root.as_str())], files].concat()).cluster["cilium_values"]["it"].clone()
}

fn value(expression: &str) -> Json {
    value_in(expression, "", &[])
}

#[track_caller]
fn assert_blank(value: &Json, cause: &str) {
    assert!(value.as_str().and_then(blank::reason).is_some_and(|it| it.contains(cause)), "{value} lacks `{cause}`");
}

#[test]
fn expressions_have_terraforms_values() {
    for (expression, expected) in [
        ("1 + 2 * 3 - 7 % 4 / 2", json!(5.5)),
        (r#""3" + 1"#, json!(4)),
        (r#"!(1 >= 2) && "a" != "b" ? -1 : 0"#, json!(-1)),
        ("false && data.a.b.c", json!(false)),
        (r#""${[1]}""#, json!([1])),
        (r#""a-${1}-${true}-$${b}""#, json!("a-1-true-${b}")),
        (r#"[for i, v in ["a", "b", "c"] : "${i}${v}" if v != "b"]"#, json!(["0a", "2c"])),
        ("[for k, v in { b = 1, a = 2 } : k]", json!(["a", "b"])),
        (r#"[for k, v in toset(["b", "a", "b"]) : "${k}${v}"]"#, json!(["aa", "bb"])),
        (r#"{ for v in ["ab", "ac", "b"] : substr(v, 0, 1) => v... }"#, json!({ "a": ["ab", "ac"], "b": ["b"] })),
        ("[{ a = [1, 2] }, { a = [3] }][*].a[0]", json!([1, 3])),
        ("[{ a = [1, 2] }, { a = [3] }].*.a[0]", json!([1, 2])),
        ("merge([{ a = 1, b = 1 }, null, { b = 2 }]...)", json!({ "a": 1, "b": 2 })),
        ("distinct(flatten(concat([[1, [2]]], [2, 3])))", json!([1, 2, 3])),
        (r#"[try({}.a, "no"), can([][0]), lookup({}, "a", 1), coalesce("", null, "c")]"#, json!(["no", false, 1, "c"])),
        ("try(length(concat([{}.a], [1])), 7)", json!(7)),
        (r#"[try(format("%s", {}.a), "no"), can([for x in [{}] : [x.b]])]"#, json!(["no", false])),
        (r#"[toset([1, "1", 2]), element(["a", "b"], -1), format("%03d", -5)]"#, json!([["1", "2"], "b", "-05"])),
        ("[chunklist([1, 2, 3], 2), setsubtract([1, 2], [2])]", json!([[[1, 2], [3]], [1]])),
        ("[range(3), range(1, 8, 3), range(2, 0), range(0)]", json!([[0, 1, 2], [1, 4, 7], [2, 1], []])),
        (r#"[element(["a", "b"], 3), index(["a", "b"], "b"), one([]), length("ü")]"#, json!(["b", 1, null, 1])),
        (r#"zipmap(sort(["b", "a"]), slice(reverse([1, 2, 3]), 0, 2))"#, json!({ "a": 3, "b": 2 })),
        (r#"setproduct(["a", "b"], [1])"#, json!([["a", 1], ["b", 1]])),
        ("[min(3, 1), max([3, 4]...), sum([1, 2]), ceil(1.2), floor(1.8), abs(-2)]", json!([1, 4, 3, 2, 1, 2])),
        (r#"format("%s-%03d %-2s|%q%%", "n", 7, "a", "b")"#, json!("n-007 a |\"b\"%")),
        (r#"formatlist("%s/%d", ["a", "b"], 32)"#, json!(["a/32", "b/32"])),
        (r#"join("-", compact(split(",", upper(trimspace(" a,,b ")))))"#, json!("A-B")),
        (r#"replace(trimsuffix(trimprefix("v1.2.x", "v"), ".x"), ".", "-")"#, json!("1-2")),
        (r#"[cidrhost("10.1.0.0/16", 260), cidrhost("10.1.0.0/24", -2)]"#, json!(["10.1.1.4", "10.1.0.254"])),
        (r#"[cidrsubnet("10.1.0.0/16", 8, 2), cidrnetmask("10.0.0.0/12")]"#, json!(["10.1.2.0/24", "255.240.0.0"])),
        (r#"yamldecode(yamlencode({ a = ["yes", "1.10", 2] }))"#, json!({ "a": ["yes", "1.10", 2] })),
        ("jsondecode(jsonencode({ a = null }))", json!({ "a": null })),
        ("<<-END\n    a:\n      b: ${1}\n    END", json!("a:\n  b: 1\n")),
        (
            "<<END\n%{ for v in [1, 2] ~}\n- ${v}%{ if v == 2 }!%{ else }?%{ endif }\n%{ endfor ~}\nEND",
            json!("- 1?\n- 2!\n"),
        ),
        (
            "<<-END\n  a:\n  %{~ for v in [1, 2] ~}\n    - ${v}\n  %{~ endfor ~}\n  b: 3\n  END",
            json!("  a:\n    - 1\n    - 2\n  b: 3\n"),
        ),
        ("<<-END\n  a:\n  %{ if true }\n    - 1\n  %{ endif }\n  END", json!("a:\n\n  - 1\n\n")),
        ("<<-END\nkey: ${1}\n  # ${2}\n  END", json!("key: 1\n  # 2\n")),
        ("trimspace(<<-END\n    a\n \n    b\n  END\n)", json!("a\n \nb")),
    ] {
        assert_eq!(value(expression), expected, "{expression}");
    }
}

#[test]
fn what_cannot_be_evaluated_is_a_placeholder_with_its_cause() {
    for (expression, cause) in [
        ("data.image.noble.id", "only Terraform knows data.image.noble"),
        (r#"try(module.net.id, "not this")"#, "outputs of module.net"),
        (r#"upper("a${var.nowhere}")"#, "var.nowhere has no value"),
        ("timestamp()", "timestamp()"),
        (r#"replace("a", "/a+/", "b")"#, "regular expressions"),
        (r#"file("absent")"#, "cannot read absent"),
        ("1 / 0", "divides by zero"),
        ("range(1e12)", "within 1024"),
        ("range(0, 1, 0)", "within 1024"),
        (r#"indent(1e15, "a")"#, "too long"),
        (r#"cidrsubnet("10.0.0.0/24", 99, 1)"#, "cidrsubnet()"),
        (r#"{ for v in [1, 2] : "k" => v }"#, "one key twice"),
    ] {
        assert_blank(&value(expression), cause);
    }
}

#[test]
fn a_gap_spoils_only_its_own_place() {
    assert_eq!(value("merge({ a = data.x.y }, { b = 2 }).b"), 2);
    assert_eq!(value("length([data.x.y, 1])"), 2);
    let decoded = value("yamldecode(\"a: ${data.x.y}\\nb: 2\")");
    assert_blank(&decoded["a"], "data.x.y");
    assert_eq!(decoded["b"], 2);
}

#[test]
fn a_variables_type_converts_it_and_supplies_defaults() {
    let variable = r#"variable "pools" {
        type    = map(object({ size = number, disk = optional(object({ gib = optional(number, 20) }), {}), zone = optional(string) }))
        default = { web = { size = "3" } }
    }"#;
    assert_eq!(value_in("var.pools.web", variable, &[]), json!({ "size": 3, "disk": { "gib": 20 }, "zone": null }));
}

#[test]
fn files_and_templates_are_read_from_the_root() {
    let files = [("conf/a.yaml", "x: ${x}"), ("conf/b.yml", ""), ("conf/c.txt", "")];
    let expression = r#"[templatefile("${path.module}/conf/a.yaml", { x = 1 }), fileset(".", "conf/*.{yml,yaml}")]"#;
    assert_eq!(value_in(expression, "", &files), json!(["x: 1", ["conf/a.yaml", "conf/b.yml"]]));
}

#[test]
fn a_cycle_among_locals_is_named() {
    assert_blank(
        &value_in("local.a", "locals {\n a = local.b\n b = try(local.a, 1)\n}", &[]),
        "local.a depends on itself",
    );
}

#[test]
fn a_runaway_is_stopped() {
    let chain = |first: &str, link: &str, length: usize| {
        let links = (1..=length).map(|n| format!("l{n} = {}\n", link.replace('@', &format!("local.l{}", n - 1))));
        zifeo(&format!("additional_san = local.l{length}"))
            + &format!("locals {{\nl0 = {first}\n{}}}", String::from_iter(links))
    };
    for (root, limit) in [
        (chain("1", "[@, @]", 60), "64 MiB"),
        (chain(r#""ab""#, r#""${@}${@}""#, 60), "64 MiB"),
        (chain("range(1000)", "[for a in @ : [for b in @ : [for c in @ : 1 if false]]]", 1), "64 MiB"),
        (chain("1", "@", 1000), "256 deep"),
        (zifeo(r#"additional_san = templatefile("self", {})"#), "256 deep"),
        (zifeo(&format!("additional_san = {}1", "[".repeat(5000))), "64 nested levels"),
        (zifeo("count = 1e12"), "64 MiB"),
        (zifeo(&format!("manifests = {{ {} }}", "a = 1, ".repeat(20_000))), "more than 20000"),
    ] {
        let problem = refusal(&[("main.tf", &root), ("self", r#"a${templatefile("self", {})}"#)]);
        assert!(problem.message.contains(limit), "{problem:?}");
    }
}
