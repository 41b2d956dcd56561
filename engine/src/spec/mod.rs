//! `cluster.yaml`: its types, defaults and checks. `docs/cluster-yaml.md` is the user's guide to it.
//!
//! [`yaml`] makes a tree with positions, [`schema`] reads it key by key through [`reader`], and
//! [`rules`] checks what spans several keys. A mistake is noted and reading goes on, so that one
//! run reports them all. [`survey`] runs the same readers to learn what [`mod@json_schema`] tells editors.

mod access;
mod addons;
mod addresses;
mod balancers;
mod bastion;
pub mod blank;
mod cloud_config;
mod cluster;
mod control_plane;
mod disks;
mod egress;
mod form;
mod host;
mod image;
mod json_schema;
mod kubernetes;
mod machine;
mod manifests;
mod network;
mod origin;
mod outside;
mod pasted;
mod pool;
mod reader;
mod registries;
mod report;
mod rke2_config;
mod rules;
mod schedule;
mod schema;
mod secrets;
mod snapshots;
mod ssh_keys;
mod state;
mod survey;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod values;
mod version;
mod yaml;

use std::path::Path;

pub use self::access::{Access, AccessRule, ClientGroup, Peer};
#[cfg(test)]
pub use self::addons::OUR_CILIUM_VALUES;
pub use self::addons::{AddonSettings, COREDNS, KUBE_VIP, METRICS_SERVER};
pub use self::addresses::AddressRange;
pub use self::balancers::{Ingress, LoadBalancers, Tuning};
pub use self::bastion::Bastion;
pub use self::cloud_config::append;
pub use self::cluster::*;
pub use self::disks::DataVolume;
pub use self::egress::{Egress, Mirrors, proxy_url};
pub use self::host::HostSettings;
pub use self::image::cgroup_v1_objection;
pub use self::json_schema::json_schema;
pub use self::machine::MachineSettings;
pub use self::network::{FloatingIp, Lan, Network, first_dynamic_address, overlap};
pub use self::origin::Origin;
use self::outside::Files;
pub use self::outside::Outside;
pub use self::pool::{GPU_DRIVER, KUBELET_HEAD};
use self::reader::Field;
pub use self::registries::{Auth, Registries, Registry};
use self::report::Report;
pub use self::rke2_config::refusal_of_rke2_key;
pub use self::secrets::{SecretSource, Secrets};
pub use self::snapshots::{S3Key, SnapshotStore, Snapshots, UsersBucket};
pub use self::ssh_keys::public_keys;
pub use self::state::StateBucket;
pub use self::template::{BuiltIn, Filling};
#[cfg(test)]
pub use self::tests::{from_files, from_text, literal_secrets};
pub use self::tree::{Tree, merged};
pub use self::values::is_dns_label;
pub use self::version::{KUBELET_SKEW, Rke2Version};
use crate::problem::{Findings, Problem};
use crate::text_file;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// How much a command needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// With the keys, manifests and other files that the cluster's file names.
    Whole,
    /// Without them, so that a missing one never keeps a user from reaching or destroying a cluster.
    FileOnly,
}

/// Reads and checks a cluster's file. It may add errors to `findings` and still give a cluster,
/// if every value could be read, so that the provider can add its own to the same report.
pub fn load(file: &Path, depth: Depth, outside: &dyn Outside, findings: &mut Findings) -> Option<Cluster> {
    let (text, stream) = parse(file, outside).map_err(|problem| findings.error(problem)).ok()?;
    let report = Report::default();
    for mistake in &stream.mistakes {
        report.error(mistake.at, mistake.problem.clone());
    }
    let mut documents = stream.documents.iter();
    let cluster = documents.next().and_then(|root| {
        Field::root(root, &report).read(|field| schema::cluster(field, &Files::beside(file, depth, outside)))
    });
    if let Some(second) = documents.next() {
        let problem = Problem::new("a second YAML document starts here");
        report.error(second.at, problem.hint("a file describes one cluster: remove the `---`, or split the file"));
    }
    if let Some(cluster) = &cluster {
        rules::check(cluster, &report);
    }
    if let Some(mistake) = pasted::debris(&text).filter(|_| report.has_errors()) {
        report.error(mistake.at, mistake.problem);
    }
    let origin = report.finish(file, &text, &stream.scalars, findings)?;
    Some(Cluster { origin, ..cluster? })
}

fn parse(file: &Path, outside: &dyn Outside) -> Result<(String, yaml::Stream), Problem> {
    let hint = "write one with `rke2w init --provider NAME`, or name yours with --file: text of at most 1 MiB";
    let text = outside.read(file, MAX_FILE_BYTES).map_err(|error| text_file::unreadable(file, &error, hint))?;
    let stream = yaml::parse(&text, yaml::MAX_IN_SETTINGS).map_err(|mistake| mistake.in_file(file))?;
    if stream.documents.is_empty() {
        return Err(Problem::new(format!("{} is empty", file.display()))
            .hint("a cluster needs `name`, `access`, `servers` and `agents`"));
    }
    Ok((text, stream))
}
