//! The private network, where the cloud configures only a machine's public side.

use serde_json::{Value, json};

use super::File;

#[derive(Debug, Clone)]
pub struct PrivateLink<'a> {
    pub device: &'a str,
    /// With the length of its prefix.
    pub address: String,
}

pub(super) fn cloud_config(link: Option<&PrivateLink>) -> Value {
    let Some(PrivateLink { device, address }) = link else { return Value::Null };
    let settings = format!("[Match]\nName={device}\n\n[Network]\nAddress={address}\n");
    json!({
        // The first file that matches wins, and netplan's start at 10.
        "write_files": [File::text("/etc/systemd/network/05-rke2w-private.network", settings)],
        "runcmd": [["systemctl", "enable", "--now", "systemd-networkd.service"], ["networkctl", "reload"]],
    })
}
