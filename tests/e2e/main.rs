//! The real binary and the real providers, run as a user runs them: offline, and with
//! `--machines-only` against a stand-in for OpenStack on loopback.

// Marks the helpers as test code too, where a panic is the way to fail.
#![cfg(test)]

mod double;
mod harness;
mod json;
mod lab;
mod vendor;

mod apply;
mod authors;
mod commands;
mod credentials;
mod destroy;
mod double_refusals;
mod exoscale;
mod faults;
mod import;
mod input;
mod lifecycle;
mod logins;
mod manual;
mod offline;
mod plugins;
mod preflight;
mod proxmox;
mod released;
mod schema;
mod secrets;
mod snapshots;
mod state;
mod stateless;
mod transport;
