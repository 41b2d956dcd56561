//! Input past each limit is refused. `tests/limits.py` measures what that costs.

use itertools::Itertools;

use super::{BASE, FakeComputer};

const OBJECT: &str = "apiVersion: v1\nkind: ConfigMap\n";

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|n| line(n) + "\n").collect()
}

#[track_caller]
fn assert_refused(more: &str, files: &[(&str, &str)], cause: &str) {
    let findings = FakeComputer::with(&format!("{BASE}{more}"), files).findings();
    assert!(findings.starts_with("error") && findings.contains(cause), "{findings:.2000}");
}

#[test]
fn a_file_is_held_to_its_size_depth_and_aliases() {
    let bomb = lines(30, |n| format!("x-{n}: &a{n} [*a{0}, *a{0}]", n - 1));
    let tower = lines(200, |n| format!("x-{n}: &a{n} [*a{}]", n - 1));
    for (more, cause) in [
        (format!("x-0: &a0 a\n{bomb}"), "aliases expand to more than 4 MiB"),
        (format!("x-0: &a0 a\n{tower}"), "nested more than 128 deep"),
        (format!("x-0: {}{}", "[".repeat(200), "]".repeat(200)), "nested more than 128 deep"),
        (format!("x-0: [{}]", "a,".repeat(50_000)), "more than 50000 keys and values"),
        ("#".repeat(1 << 20), "at most 1 MiB"),
    ] {
        assert_refused(&more, &[], cause);
    }
}

#[test]
fn pools_are_held_to_their_number_and_to_what_they_inherit() {
    let pools = lines(100, |n| format!("  - {{ name: p{n}, flavor: large }}"));
    let large = "#".repeat(100_000);
    assert_refused(&"  - {}\n".repeat(200), &[], "more than 200 pools");
    for setting in [format!("kubelet_config: {{ a: '{large}' }}"), "containerd_template: large".into()] {
        assert_refused(
            &format!("{pools}{setting}"),
            &[("site/large", &large)],
            "copies of the top-level settings exceed",
        );
    }
}

#[test]
fn too_many_nodes_give_no_cluster_to_go_on_with() {
    let (computer, mut findings) = (FakeComputer::with(&format!("{BASE}    count: 5000"), &[]), Default::default());
    assert!(
        crate::spec::load("site/cluster.yaml".as_ref(), crate::spec::Depth::Whole, &computer, &mut findings).is_none()
    );
    assert!(computer.findings().contains("the pools have 5001 nodes"));
}

#[test]
fn a_file_counts_each_time_that_it_is_named() {
    let names = format!("rke2_config_files: [{}]", "a,".repeat(10_000));
    assert_refused(&names, &[("site/a", "")], "the files that the cluster names exceed 8 MiB");
}

#[test]
fn manifests_are_held_to_their_number_size_and_depth() {
    let large = "#".repeat(7 << 20);
    let many = |count| (0..count).map(|n| format!("site/m/{n}.yaml")).collect_vec();
    let deep = vec![format!("site/m/{}a.yaml", "loop/".repeat(20))];
    for (paths, text, cause) in
        [(many(1001), "", "exceed 1000 files"), (many(5), &large, "or 32 MiB"), (deep, "", "exceed 16 levels")]
    {
        assert_refused("manifests: m", &paths.iter().map(|path| (path.as_str(), text)).collect_vec(), cause);
    }
}

#[test]
fn a_manifest_is_held_to_its_values() {
    let text = format!("{OBJECT}a: [{}]", "a,".repeat(250_000));
    assert_refused("manifests: a.yaml", &[("site/a.yaml", &text)], "more than 250000 keys and values");
}

#[test]
fn manifests_are_held_to_their_size_with_values() {
    let entry = format!("manifests: [{{ path: m, values: {{ V: {} }} }}]", "v".repeat(100_000));
    let using = |times| format!("{OBJECT}a: '{}'", "${V}".repeat(times));
    assert_refused(&entry, &[("site/m/a.yaml", &using(200))], "the manifest exceeds 16 MiB");
    let text = using(120);
    assert_refused(&entry, &["site/m/a.yaml", "site/m/b.yaml", "site/m/c.yaml"].map(|it| (it, &*text)), "or 32 MiB");
}

#[test]
fn the_numbers_of_shown_and_of_collected_mistakes_are_limited() {
    assert_refused(&lines(250, |n| format!("k{n}: a")), &[], "and 50 more");
    assert_refused(&lines(2_000, |n| format!("k{n}: a")), &[], "and at least 800 more");
}

#[test]
fn a_message_stays_short_on_a_long_line_and_under_long_keys() {
    let key = "k".repeat(1_000);
    let more = format!("cilium_values: {}no{}", format!("{{ {key}: ").repeat(100), " }".repeat(100));
    let problem = FakeComputer::with(&format!("{BASE}{more}"), &[]).load().1.errors.remove(0);
    assert_eq!(problem.message, "cilium_values: `no` could be a boolean or a string");
    assert_eq!(problem.place.map(|place| (place.line, place.column, place.text)), Some((9, 99_414, None)));
}

#[test]
fn ssh_keys_are_held_to_their_number() {
    let keys = lines(600, |n| format!("{} {n}", super::KEY));
    assert_refused("ssh: { authorized_keys: [a, a, gone] }", &[("site/a", &keys)], "more than 1000 keys");
}
