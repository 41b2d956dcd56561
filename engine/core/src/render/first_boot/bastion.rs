//! The user-data of a bastion that rke2w makes. It runs only sshd, and downloads nothing.

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::json;

use super::{File, PrivateLink, SSHD_SETTINGS, document, login, private_link};
use crate::problem::Problem;
use crate::secret::Secret;

/// With no `allowed_from`, the user may log in from anywhere.
pub fn bastion_config(
    hostname: &str,
    user: &str,
    authorized_keys: &[String],
    host_private_key: &Secret,
    host_public_key: &str,
    allowed_from: &[IpNet],
    link: Option<&PrivateLink>,
) -> Result<String, Problem> {
    let mut sshd = format!("{}AllowTcpForwarding local\n", include_str!("files/sshd.conf"));
    if !allowed_from.is_empty() {
        // sshd refuses a network whose host bits are set.
        sshd += &format!("AllowUsers {}\n", allowed_from.iter().map(|net| format!("{user}@{}", net.trunc())).join(" "));
    }
    let own = json!({
        "write_files": [File::text(SSHD_SETTINGS, sshd)],
        // An image or a cloud's vendor data may turn these on.
        "package_update": false,
        "package_upgrade": false,
    });
    document([
        login(hostname, user, authorized_keys, host_private_key, host_public_key),
        private_link::cloud_config(link),
        own,
    ])
}
