//! A sample cluster and state, for tests that do not care about the details.

use std::path::Path;

use rke2w_core::cloud::Id;
use rke2w_core::problem::Findings;
use rke2w_core::spec::{self, Cluster, Depth, InMemory, Rke2Version, Secrets};
use rke2w_core::state::{ControlPlaneEndpoint, Pins, Site, SshEntry, State};
use rke2w_system::SystemRandom;

/// The cluster that `yaml` describes, which must have no error and name no file.
pub fn sample_cluster(yaml: &str) -> Cluster {
    sample_cluster_with(yaml, &[])
}

/// Like `sample_cluster`, with these files beside `cluster.yaml`.
pub fn sample_cluster_with(yaml: &str, files: &[(&str, &str)]) -> Cluster {
    let files = [files, &[("cluster.yaml", yaml)]].concat();
    let mut findings = Findings::default();
    let cluster = spec::load(Path::new("cluster.yaml"), Depth::Whole, &InMemory(&files), &mut findings);
    assert_eq!(findings.errors, []);
    cluster.unwrap()
}

/// The secrets of a cluster that names no variable or file for them.
pub fn literal_secrets(cluster: &Cluster) -> Secrets {
    Secrets::read(cluster, &InMemory(&[])).unwrap()
}

pub fn sample_state() -> State {
    let site = Site { provider: "p".into(), project_id: "1".into(), project_name: "n".into(), region: "r".into() };
    let pins = Pins {
        rke2_version: Rke2Version::DEFAULT,
        default_image: None,
        images: Default::default(),
        default_volume_type: None,
        key_pairs: Default::default(),
        external_network: Some(Id("ext".into())),
        endpoint: ControlPlaneEndpoint::Vip,
        ssh_entry: SshEntry::Servers,
        storage_classes: Default::default(),
        public_machines: false,
        layout: Default::default(),
        ever_managed: Default::default(),
        security_groups: true,
        trusts_subnet: true,
        region_setup: Some(Default::default()),
        cloud_access: None,
        addon_versions: Default::default(),
    };
    State::generate("demo", site, pins, &SystemRandom).unwrap()
}
