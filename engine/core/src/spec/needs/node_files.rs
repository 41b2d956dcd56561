//! The settings that name a file on a node. rke2w copies no such file, so `cloud_config` or the image must supply it.

use std::path::Path;

use super::Review;
use crate::cloud::Role;
use crate::spec::Pool;
use crate::spec::reading::tree::value_at;
use crate::spec::rke2::rke2_config::split_argument;

/// Each of RKE2's keys that names a file or a folder, with whether agents read it too, and what happens without it.
const RKE2_KEYS: [(&str, bool, &str); 6] = [
    ("audit-policy-file", false, "RKE2 writes a policy there that audits nothing"),
    ("pod-security-admission-config-file", false, "the API server does not start"),
    ("image-credential-provider-config", true, "RKE2 uses no credential provider"),
    ("image-credential-provider-bin-dir", true, "RKE2 uses no credential provider"),
    ("kubelet-path", true, "the kubelet does not start"),
    ("resolv-conf", true, "no pod starts"),
];
const KUBELET_FIELDS: [&str; 4] =
    ["resolvConf", "tlsCertFile", "tlsPrivateKeyFile", "authentication.x509.clientCAFile"];
const UNUSABLE: &str = "the program that reads it fails";
/// How the flags end that name a file to read, and the flags with such an ending that do not.
const FLAG_ENDINGS: [&str; 5] = ["-file", "-cafile", "-keyfile", "config", "-conf"];
const OTHER_FLAGS: [&str; 3] = ["runtime-config", "log-file", "lock-file"];
/// Each path is searched for in all of `cloud_config`, so the number of searches has a limit.
const MAX_FLAGS: usize = 50;
/// What every node has, from its system or from RKE2.
const ALWAYS_THERE: [&str; 8] = [
    "/dev/null",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/run/systemd/resolve",
    "/etc/rancher/rke2/rke2.yaml",
    "/var/lib/rancher/rke2/bin",
    "/var/lib/rancher/rke2/server/cred",
    "/var/lib/rancher/rke2/server/tls",
];

/// Whether this value of one of RKE2's keys names a file that the user has to put on the nodes.
pub fn needs_users_file(key: &str, value: &str, role: Role) -> bool {
    let is_read = RKE2_KEYS.iter().any(|(known, by_agents, _)| *known == key && (*by_agents || role == Role::Server));
    // A name with no folder is a program on the PATH.
    is_read && !is_always_there(value) && (key != "kubelet-path" || value.contains('/'))
}

fn is_always_there(path: &str) -> bool {
    path.is_empty() || ALWAYS_THERE.iter().any(|known| Path::new(path).starts_with(known))
}

pub(super) fn check(pool: &Pool, review: &mut Review) {
    for (key, _, otherwise) in RKE2_KEYS {
        if let Some(path) = pool.rke2_text(key).filter(|path| needs_users_file(key, path, pool.role)) {
            check_path(pool, &format!("rke2_config.{key}"), "this", path, otherwise, review);
        }
    }
    for field in KUBELET_FIELDS {
        let path = pool.kubelet_config.as_ref().and_then(|config| value_at(config, field).as_str());
        if let Some(path) = path.filter(|path| !is_always_there(path)) {
            check_path(pool, &format!("kubelet_config.{field}"), "this", path, UNUSABLE, review);
        }
    }
    for (list, component) in pool.rke2_config.keys().filter_map(|key| Some((key, key.strip_suffix("-arg")?))) {
        let mounts = format!("{component}-extra-mount");
        let is_mounted = |path: &str| {
            pool.rke2_items(&mounts).filter_map(|it| it.split(':').nth(1)).any(|at| Path::new(path).starts_with(at))
        };
        let flags = pool.rke2_items(list).map(split_argument).filter(|(flag, _)| names_file(flag)).take(MAX_FLAGS);
        for (flag, path) in flags.filter(|(_, path)| !is_always_there(path) && !is_mounted(path)) {
            check_path(pool, &format!("rke2_config.{list}"), &format!("`{flag}`"), path, UNUSABLE, review);
        }
    }
}

fn names_file(flag: &str) -> bool {
    FLAG_ENDINGS.iter().any(|ending| flag.ends_with(ending)) && !OTHER_FLAGS.contains(&flag)
}

fn check_path(pool: &Pool, setting: &str, subject: &str, path: &str, otherwise: &str, review: &mut Review) {
    let supply = "add the file under `cloud_config.write_files`";
    if !path.starts_with('/') {
        let cause = format!("{subject} names a file on the nodes, so its path must be absolute");
        review.refuse(setting, cause, format!("rke2w copies no file from this computer: {supply}, and name that path"));
    } else if !pool.host.cloud_config.may_make(path) {
        let cause = format!("nothing puts {path} on the nodes, and without it {otherwise}");
        review.warn(setting, cause, format!("{supply}, unless the image has it"));
    }
}
