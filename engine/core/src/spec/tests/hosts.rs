//! The proxy, mirrors, disks, cloud-config and manifests with values.

use super::*;
use crate::secret::Secret;
use crate::spec::{BuiltIn, proxy_url};

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: a }\n";

fn findings(more: &str, files: &[(&str, &str)]) -> String {
    FakeComputer::with(&format!("{BASE}{more}"), files).findings()
}

#[test]
fn a_proxys_url_gets_one_spelling() {
    let spelt = |url: &str| proxy_url(&Secret::new(url)).ok().map(|url| url.expose().to_owned());
    assert_eq!(spelt("http://Proxy.invalid/").unwrap(), "http://proxy.invalid:80");
    assert_eq!(spelt("http://me:a'b $\"@@p.invalid:1").unwrap(), "http://me:a%27b%20$%22%40@p.invalid:1");
    for bad in ["p.invalid:3128", "socks5://p.invalid", "http://me:12#3@p.invalid", "http://me:100%@p.invalid"] {
        assert_eq!(spelt(bad), None, "{bad}");
    }
}

#[test]
fn a_url_from_a_variable_is_checked_and_never_shown() {
    let computer = FakeComputer::with(&format!("{BASE}proxy: {{ url: {{ env: SECRET }}, no_proxy: a.org }}"), &[]);
    let errors = Secrets::read(&computer.cluster(), &computer).unwrap_err().errors;
    assert_eq!(errors[0].message, "proxy.url: this is not a proxy's URL");
    assert_eq!(computer.cluster().egress.summary(), [("proxy", "for all but the cluster, a.org".to_owned())]);
}

#[test]
fn a_pool_adds_to_the_top_level_and_a_gpu_pool_takes_no_template() {
    let more = "    cloud_config: { packages: b, bootcmd: [d], ntp: { enabled: false } }
    image_prebuilt: false
    gpu: { enabled: true }
cloud_config: { packages: [a], bootcmd: [c], ntp: { enabled: true, pools: [p] } }
image_prebuilt: true
containerd_template: c.tmpl";
    let pools = from_files(&format!("{BASE}{more}"), &[("site/c.tmpl", "[a]\n")]).pools;
    let (servers, agents) = (&pools[0].host, &pools[1].host);
    assert_eq!(agents.cloud_config.packages, ["a", "b"]);
    assert_eq!(
        serde_json::to_string(&agents.cloud_config.rest).unwrap(),
        r#"{"bootcmd":["c","d"],"ntp":{"enabled":false,"pools":["p"]}}"#
    );
    let names = |host: &crate::spec::HostSettings| host.summary().into_iter().map(|(name, _)| name).collect_vec();
    assert_eq!(names(servers), ["image_prebuilt", "cloud_config", "containerd_template"]);
    assert_eq!(names(agents), ["cloud_config"]);
}

#[test]
fn a_manifest_asks_only_for_the_values_that_it_names() {
    let more = "manifests: [{ path: a.yaml, values: { A: { env: SECRET }, B: { env: UNSET } } }]";
    let manifest = format!("{HEAD}a: ${{A}} ${{API_ADDRESS}}");
    let computer = FakeComputer::with(&format!("{BASE}{more}"), &[("site/a.yaml", &manifest)]);
    let cluster = computer.cluster();
    let (secrets, manifest) = (Secrets::read(&cluster, &computer).unwrap(), &cluster.manifests[0]);
    assert_eq!(manifest.secrets().map(|it| secrets.get(it).unwrap().expose()).collect_vec(), ["from the variable"]);
    assert!(manifest.summary().ends_with(", with A, API_ADDRESS"));
    assert!(manifest.uses(BuiltIn::ApiAddress) && !manifest.uses(BuiltIn::IngressAddress));
}

#[test]
fn mistakes_about_hosts() {
    let more = "    data_volumes:
      - { name: rke2, size: 1, mount: data }
      - { name: My-Data, size: 1, mount: /var }
      - { name: a, size: 1, mount: /mnt }
    partitions:
      root: 2
      extra: [{ name: a, mount: /mnt/b }, { name: b }]
    gpu: { enabled: true }
    containerd_template: old.tmpl
containerd_template: old.tmpl
cloud_config:
  hostname: mine
  packages: [--force]
  runcmd:
    - echo a: b
    - login --password hunter2
  write_files: [{ path: /etc/rke2w/prepare.conf }]
proxy: { url: 'me:hunter2@proxy', no_proxy: ['*.a.org'] }
mirror: { images: true, charts: 'https://me:hunter2@m' }
manifests:
  - { path: a.yaml, values: { NAME: x } }
  - a.yaml
  - { path: b.yaml, values: { CLUSTER_NAME: x } }
";
    let (a, b) = (format!("{HEAD}a: |\n  $${{NAMES}}\n  ${{NAMES}}\n"), format!("{HEAD}a: 1\na: 2\n"));
    let files = [("site/old.tmpl", "version = 2\n"), ("site/a.yaml", a.as_str()), ("site/b.yaml", b.as_str())];
    let findings = findings(more, &files);
    assert!(!findings.contains("hunter2"));
    insta::assert_snapshot!(findings);
}
