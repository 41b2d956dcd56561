//! The manual's examples and links. Its commands are parsed in `engine/src/tests.rs`, and its
//! tutorial is followed in `authors`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::harness::{User, files_under, repository};
use crate::schema::Editor;

/// An excerpt is laid over this. One that is indented is of the agents' pool.
const BASE: &str = "\
name: demo
provider: infomaniak
access: { ssh: [198.51.100.0/24] }
servers: [{ name: server, flavor: a2-ram4-disk20-perf1 }]
agents:
  - name: pool
    flavor: a4-ram16-disk80-perf1
";

fn pages() -> BTreeMap<PathBuf, String> {
    let docs = files_under(&repository().join("docs")).into_keys().map(|name| format!("docs/{name}"));
    let at_the_root = ["README.md", "CHANGELOG.md", "DEVELOPERS.md"].map(String::from);
    let paths = docs.chain(at_the_root).filter(|it| it.ends_with(".md")).map(|it| repository().join(it));
    paths.map(|path| (path.canonicalize().unwrap(), fs::read_to_string(path).unwrap())).collect()
}

/// Each with its language.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn examples(language: &str) -> Vec<String> {
    let pages = pages();
    let all = pages.values().flat_map(|page| blocks(page));
    all.filter(|block| block.0 == language).map(|block| block.1.to_owned()).collect()
}

#[test]
fn no_example_is_of_a_kind_that_nothing_checks() {
    for (path, page) in pages() {
        for (language, block) in blocks(&page) {
            assert!(["sh", "yaml", "toml", "diff", "text"].contains(&language), "{}:\n{block}", path.display());
        }
    }
}

#[test]
fn each_excerpt_of_a_cluster_validates() {
    let (user, editor) = (User::new(), Editor::new());
    let certificate = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    user.write("ca.pem", &certificate);
    user.write("mirror-ca.pem", &certificate);
    user.write(
        "app.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: app }\ndata:\n  a: ${DOMAIN}\n  b: ${TOKEN}\n",
    );
    let on_proxmox = fs::read_to_string(repository().join("examples/proxmox/cluster.yaml")).unwrap();
    let parse = |yaml: &str| serde_yaml::from_str::<Map<String, Value>>(yaml).unwrap_or_else(|it| panic!("{yaml}{it}"));

    let excerpts = examples("yaml");
    assert!(excerpts.len() > 15);
    for excerpt in excerpts {
        let mut file = parse(if excerpt.contains("vmbr0") { &on_proxmox } else { BASE });
        file.extend(parse(&if excerpt.starts_with(' ') { format!("{BASE}{excerpt}") } else { excerpt }));
        let file = Value::Object(file);
        user.describe(&file);
        let outcome = user.run("validate");
        assert_eq!(outcome.code, Some(0), "{file:#}\n{outcome}");
        editor.admits(&file);
    }
}

#[test]
fn the_lock_file_and_the_plugins_manifest_load() {
    let (locks, manifests): (Vec<_>, Vec<_>) = examples("toml").into_iter().partition(|it| it.contains("[[plugin]]"));
    let user = User::new();
    user.write("rke2w.lock", &locks.into_iter().exactly_one().unwrap());
    user.run("plugin list").succeeds().says("pinned here");

    user.write("plugin.toml", &manifests.into_iter().exactly_one().unwrap());
    // The manifest is read before the module.
    user.run("plugin build --module rke2w.lock").fails().says("cannot make a provider of rke2w.lock");
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let titles = prose.filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let anchor = |title: &str| title.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
    titles.map(|title| anchor(title).replace(' ', "-")).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_to_every_page() {
    let pages = pages();
    let links = |path: &Path| {
        let prose = pages[path].split("```").step_by(2).flat_map(|text| text.split("](").skip(1));
        let targets = prose.map(|rest| rest.split(')').next().unwrap()).filter(|it| !it.starts_with("https://"));
        let resolve = |target: &str| {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.to_owned() } else { path.with_file_name(file) };
            (file.canonicalize().unwrap_or_else(|_| panic!("{}: no {target}", path.display())), anchor.to_owned())
        };
        targets.map(resolve).collect_vec()
    };
    for path in pages.keys() {
        for (file, anchor) in links(path).into_iter().filter(|(_, anchor)| !anchor.is_empty()) {
            assert!(anchors(&pages[&file]).contains(&anchor), "{}: no #{anchor} in {}", path.display(), file.display());
        }
    }
    let readme = repository().join("README.md").canonicalize().unwrap();
    let listed = links(&readme).into_iter().map(|(file, _)| file).chain([readme]).collect_vec();
    assert_eq!(pages.keys().filter(|page| !listed.contains(page)).collect_vec(), Vec::<&PathBuf>::new());
}
