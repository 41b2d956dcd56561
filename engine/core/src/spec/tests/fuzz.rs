//! Damaged input is refused with a hint, or else it can be planned and rendered.
//!
//! No sample has a secret in it: any piece of text that became one would be masked in the other tests.

use std::path::Path;

use serde_json::json;

use super::{BASE, FakeComputer, KEY};
use crate::cloud::Inventory;
use crate::plan::first_plan;
use crate::problem::Findings;
use crate::render::Renderer;
use crate::secret::Secret;
use crate::spec::{Cluster, Depth, load, proxy_url, public_keys};
use crate::test_support::SampleProfile;

const EVERYTHING: &str = "\
x-pool: &a { flavor: a2-ram4-disk20-perf1, rke2_volume: { size: 20Gi } }
name: demo
rke2_version: 1.37.1+rke2r1
access:
  ssh: [198.51.100.0/24, '2001:db8::/32']
  rules: [{ to: agents, from: [servers, 192.0.2.1], ports: 8000-8100 }]
network: { subnet: 10.0.0.0/27, vip: 10.0.0.5, pod_cidr: 10.42.0.0/16 }
servers: [{ <<: *a, name: server, count: 3, zones: all }]
agents:
  - name: pool # the only one
    <<: [*a]
    labels: { tier: \"web\" }
    taints: [a=b:PreferNoSchedule]
    data_volumes: [{ name: data, size: 1Ti, mount: /mnt/data }]
    partitions: { root: 10, extra: [{ name: a, size: 2 }, { name: b }] }
etcd_snapshots: { schedule: 0 */6 * * mon-fri, retention: 10000 }
max_unavailable: 2
cloud_config:
  runcmd:
    - |
      echo 1
cilium_values: { a: [1.10, { b: ~ }] }
";

fn loaded(yaml: &str, files: &[(&str, &str)]) -> Option<Cluster> {
    let mut findings = Findings::default();
    let cluster = load(Path::new("site/cluster.yaml"), Depth::Whole, &FakeComputer::with(yaml, files), &mut findings);
    assert!(cluster.is_some() || !findings.errors.is_empty());
    assert!(findings.errors.iter().all(|error| error.hint.is_some()), "{findings:?}");
    cluster.filter(|_| findings.errors.is_empty())
}

fn rendered(yaml: &str) -> Option<()> {
    let (cluster, nothing) = (loaded(yaml, &[])?, Inventory::default());
    let blueprint = first_plan(&cluster, &SampleProfile, None, &Findings::default()).ok()?.blueprint;
    let renderer = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap();
    for node in [blueprint.nodes.first()?, blueprint.nodes.last()?] {
        serde_yaml::from_str::<serde_yaml::Value>(&renderer.user_data(node).unwrap().with_placeholders()).unwrap();
        renderer.files(node).unwrap();
    }
    Some(())
}

/// Damages only the value that `place` has at its `%`, so that the rounds are spent on its parser.
fn fuzz_value(place: &str, samples: &[&str]) {
    let cluster = |value: &str| loaded(&format!("{BASE}{}", place.replace('%', &json!(value).to_string())), &[]);
    assert!(samples.iter().all(|sample| cluster(sample).is_some()), "a sample for `{place}` is refused");
    rke2w_fuzz::run(samples, |value| drop(cluster(value)));
}

#[test]
fn whole_files() {
    assert!(rendered(EVERYTHING).is_some(), "{}", FakeComputer::with(EVERYTHING, &[]).findings());
    rke2w_fuzz::run(&[EVERYTHING], |yaml| _ = rendered(yaml));
}

#[test]
fn versions() {
    fuzz_value("rke2_version: %", &["v1.37.1+rke2r1", "1.35.10+rke2r12"]);
}

#[test]
fn sizes() {
    fuzz_value("    boot_volume: { size: % }", &["20", "20 GiB", "64Ti"]);
    fuzz_value("control_plane_resources: { etcd: { limits: { cpu: % } } }", &["500m", "1.5Gi"]);
}

#[test]
fn durations() {
    fuzz_value("timeouts: { ssh: % }", &["90s", "1h30m", "PT1.5H"]);
}

#[test]
fn schedules() {
    fuzz_value("etcd_snapshots: { schedule: % }", &["0 */6 * * *", "1,2 3-4/2 29 feb ?", "@every 1h30m", "@daily"]);
}

#[test]
fn addresses_and_ports() {
    let existing = "existing: { network: a, subnet: 192.0.2.0/24 }, gateway: 192.0.2.1, dns_servers: 192.0.2.1";
    fuzz_value("network: { subnet: % }", &["10.0.0.16/28", "172.16.0.0/12"]);
    fuzz_value("network: { pod_cidr: % }", &["10.42.0.0/23", "11.0.0.0/8"]);
    fuzz_value(&format!("network: {{ {existing}, addresses: % }}"), &["192.0.2.10-192.0.2.19"]);
    rke2w_fuzz::run(&["2001:db8::/32], rules: [{ to: all, from: 192.0.2.7, ports: 80-90 }"], |text| {
        loaded(&BASE.replace("/24]", &format!("/24, {text}]")), &[]);
    });
}

#[test]
fn taints() {
    fuzz_value("    taints: [%]", &["example.com/a=b:PreferNoSchedule"]);
}

#[test]
fn keys() {
    rke2w_fuzz::run(&[KEY, &format!("# ours\n{KEY}\n\n{KEY}\n")], |text| {
        for key in public_keys(text, "this").unwrap_or_default() {
            assert_eq!(public_keys(&key.to_string(), "this"), Ok(vec![key]));
        }
    });
}

#[test]
fn proxies() {
    rke2w_fuzz::run(&["http://qz:zq%41xw@qzq.invalid:3128/", "https://[2001:db8::a]"], |text| {
        // The spaces are dropped from the URL, and keep this secret from matching any other test's text.
        if let Ok(url) = proxy_url(&Secret::new(format!("{text}\u{c}\u{c}"))) {
            assert!(!url.expose().contains(|c: char| c == '\'' || !c.is_ascii_graphic()));
            assert_eq!(proxy_url(&url).as_ref(), Ok(&url));
        }
    });
}

#[test]
fn templates() {
    let yaml = format!("{BASE}manifests: [{{ path: a.yaml, values: {{ V: v }} }}]");
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: a }\ndata: &a\n  ${V}: $${V} 0644\n  b: |\n    ${CLUSTER_NAME}\n\
                    rest: [*a, 1.10, '', {}]\n---\n{ apiVersion: v1, kind: \"L\\u00efst\", metadata: { name: b } }\n";
    assert!(loaded(&yaml, &[("site/a.yaml", manifest)]).is_some());
    rke2w_fuzz::run(&[manifest], |text| {
        for manifest in loaded(&yaml, &[("site/a.yaml", text)]).into_iter().flat_map(|cluster| cluster.manifests) {
            for filled in manifest.fill(&|_| Some("\"a\": b\n".into())).into_iter().flatten() {
                serde_yaml::from_str::<serde::de::IgnoredAny>(&filled.tree.to_string()).unwrap();
            }
        }
    });
}
