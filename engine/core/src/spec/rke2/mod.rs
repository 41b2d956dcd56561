//! The keys of `cluster.yaml` about RKE2 and what runs on it.

pub mod addons;
pub mod control_plane;
pub mod kubelet;
pub mod labels;
pub mod manifests;
pub mod registries;
pub mod rke2_config;
pub mod schedule;
pub mod snapshots;
pub mod template;
pub mod version;
