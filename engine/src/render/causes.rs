//! Which setting a file on a node comes from, so that a plan can say why it changes.

/// By a part of the file's path. The first that fits holds.
const CAUSES: [(&str, &str); 22] = [
    ("rke2w/rotations/", "a rotation"),
    ("authorized_keys", "ssh.authorized_keys"),
    ("firewall.rules", "access"),
    ("15-registration", "labels or taints"),
    ("20-server", "the servers' addresses, token or add-ons"),
    ("30-join", "the way to join"),
    ("40-snapshots", "etcd_snapshots"),
    ("s3-ca", "etcd_snapshots"),
    ("50-user", "rke2_config"),
    ("kubelet.conf.d", "kubelet_config"),
    ("registries", "registries"),
    ("containerd", "containerd_template"),
    ("/etc/default/rke2-", "proxy"),
    ("proxy", "proxy"),
    ("egress", "proxy or mirror"),
    ("manifests/user-", "manifests"),
    ("manifests/rke2w-cilium", "cilium_values"),
    ("manifests/rke2w-secret", "the cloud credential or load_balancer_settings"),
    ("/etc/rke2w/cloud/", "the cloud credential"),
    ("manifests/", "the add-ons"),
    ("rke2w-apparmor", "AppArmor's setting for containers"),
    ("cis", "rke2_config.profile"),
];

/// For a file that no one setting makes, its name.
pub fn setting_behind(path: &str) -> &str {
    let cause = CAUSES.iter().find(|(part, _)| path.contains(part)).map(|(_, setting)| *setting);
    cause.or(path.rsplit('/').next()).unwrap_or(path)
}
