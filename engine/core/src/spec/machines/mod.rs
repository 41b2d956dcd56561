//! The keys of `cluster.yaml` about a pool's machines and their disks.

pub mod cloud_config;
pub mod disks;
pub mod host;
pub mod image;
pub mod machine;
pub mod pool;
pub mod ssh_keys;
