//! The end-to-end tests' doubles, from their own source.

#![allow(dead_code, unused_imports, reason = "their listeners and faults serve the end-to-end tests alone")]

#[path = "../../../../tests/e2e/double/mod.rs"]
pub mod double;
#[path = "../../../../tests/e2e/exoscale/double/mod.rs"]
pub mod exoscale;
#[path = "../../../../tests/e2e/json.rs"]
pub mod json;
#[path = "../../../../tests/e2e/lab.rs"]
pub mod lab;
#[path = "../../../../tests/e2e/proxmox/double/mod.rs"]
pub mod proxmox;
#[path = "../../../../tests/e2e/vendor.rs"]
pub mod vendor;
