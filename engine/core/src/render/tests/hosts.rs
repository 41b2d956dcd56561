//! The proxy, the mirrors and partitions.

use super::*;

const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

/// A node's files, by their last name, where the cluster's file names others.
fn files_beside(more: &str, beside: &[(&str, &str)], node: &str) -> BTreeMap<String, String> {
    let (mut blueprint, nothing) = (blueprint(""), Inventory::default());
    blueprint.cluster = spec::tests::from_files(&format!("{FILE}{more}"), beside);
    let files = Renderer::new(&blueprint, &SampleProfile, None, &nothing).unwrap().files(blueprint.node(node).unwrap());
    let by_name = |ManagedFile { file, .. }| (file.path.rsplit('/').next().unwrap().to_owned(), file.contents);
    files.unwrap().with_placeholders().into_iter().map(by_name).collect()
}

#[test]
fn no_proxy_is_completed_and_the_url_is_a_placeholder_offline() {
    let files =
        files("proxy: { url: 'http://me:pw@proxy:3128', no_proxy: ['a.org, 10.0.0.0/8', localhost] }", "demo-pool-1");
    assert_eq!(
        files["rke2-agent"],
        "HTTP_PROXY='<proxy URL>'\nHTTPS_PROXY='<proxy URL>'\nNO_PROXY='localhost,127.0.0.1,127.0.0.0/8,169.254.169.254,\
         .svc,.cluster.local,192.168.42.0/24,10.42.0.0/16,10.43.0.0/16,192.168.42.4,a.org,10.0.0.0/8'\n"
    );
}

#[test]
fn a_mirror_serves_rke2_and_the_providers_charts() {
    let chart = |files: &BTreeMap<String, String>| {
        read(files.iter().find(|(name, _)| name.starts_with("rke2w-chart-")).unwrap().1)["spec"].clone()
    };
    let more = "mirror: { rke2: 'https://m/rke2/', images: true, charts: 'https://m/charts', ca_file: ca.pem }";
    let mirrored = files_beside(more, &[("site/ca.pem", PEM)], "demo-server-1");
    assert!(mirrored["egress.conf"].ends_with(
        "RKE2_MIRROR='https://m/rke2'\nRKE2_MIRROR_CA='/etc/rke2w/mirror-ca.pem'\nRKE2_MIRROR_IMAGES='yes'\n"
    ));
    assert!(mirrored["mirror-ca.pem"] == PEM && mirrored.contains_key("install-images"));
    assert_eq!([&chart(&mirrored)["repo"], &chart(&mirrored)["repoCA"]], ["https://m/charts", PEM]);

    let in_registry = chart(&files("mirror: { charts: 'oci://m/charts' }", "demo-server-1"));
    assert!(
        in_registry["chart"].as_str().unwrap().starts_with("oci://m/charts/sample-")
            && in_registry.get("repo").is_none()
    );

    let prebuilt = files("image_prebuilt: true\nmirror: { rke2: 'https://m', images: true }", "demo-pool-1");
    assert!(prebuilt["egress.conf"].contains("RKE2_MIRROR='https://m'"), "an upgrade downloads from there");
}

#[test]
fn partitions_must_fit_the_boot_disk() {
    let pool = |root| {
        format!(
            "  - {{ name: b, flavor: a2-ram4-disk20-perf1, partitions: {{ root: {root}, extra: [{{ name: a }}] }} }}"
        )
    };
    blueprint(&pool(19));
    assert_eq!(refusals(&pool(20)), ["the partitions need 21 GiB, and the boot disk has 20"]);
}
