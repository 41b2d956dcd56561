//! The real binary and the real providers, run as a user runs them: offline, and with
//! `--machines-only` against a stand-in for OpenStack on loopback.

// Marks the helpers as test code too, where a panic is the way to fail.
#![cfg(test)]

mod authors;
mod commands;
mod exoscale;
mod harness;
mod import;
mod input;
mod manual;
mod offline;
mod openstack;
mod plugins;
mod proxmox;
mod released;
mod schema;
mod state;
