//! The keys of `cluster.yaml` about addresses, firewalls, load balancers and outbound traffic.

pub mod access;
pub mod addresses;
pub mod balancers;
pub mod bastion;
pub mod egress;
pub mod network;
