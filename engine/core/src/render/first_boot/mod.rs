//! A machine's user-data. It prepares the machine, holds no secret of the cluster, and never starts RKE2.

mod bastion;
mod disks;
mod private_link;

use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::bastion::bastion_config;
pub use self::private_link::PrivateLink;
use crate::cloud::{Role, UserData};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::{DataVolume, Gpu, HostSettings, Package, Rke2Version, Tree, append};

/// Where a node keeps its rules: comments, and lines of `<tcp|udp|icmp|any> <port|first:last|-> <CIDR>`.
pub const FIREWALL_RULES: &str = "/etc/rke2w/firewall.rules";

const PREPARE_UNIT: &str = "rke2w-prepare.service";
const SSHD_SETTINGS: &str = "/etc/ssh/sshd_config.d/10-rke2w.conf";

/// All that is fixed for the life of a machine.
#[derive(Debug, Clone)]
pub struct FirstBoot<'a> {
    pub hostname: &'a str,
    /// The login account. It is created if the image lacks it.
    pub user: &'a str,
    pub role: Role,
    pub authorized_keys: &'a [String],
    /// This host key is used only once, as whoever can read user-data knows it.
    pub host_private_key: &'a Secret,
    pub host_public_key: &'a str,
    pub rke2_version: Rke2Version,
    /// Where the RKE2 volume may appear. Empty when there is none.
    pub data_device_paths: &'a [String],
    /// Each of the pool's data volumes, with the device paths at which it may appear.
    pub data_volumes: &'a [(&'a DataVolume, Vec<String>)],
    pub firewall_rules: &'a str,
    pub gpu: Option<&'a Gpu>,
    pub host: &'a HostSettings,
    /// Whether downloads wait until rke2w has pushed the proxy and mirror settings.
    pub awaits_egress: bool,
    /// The kubelet is set to start on cgroup v1, so the preparation does not refuse it.
    pub accepts_cgroup_v1: bool,
    pub private_link: Option<PrivateLink<'a>>,
}

pub fn cloud_config(boot: &FirstBoot) -> Result<String, Problem> {
    let mut own = json!({
        "write_files": files(boot)?,
        // The preparation is a systemd unit, as `runcmd` neither resumes after a reboot nor can be started again.
        "runcmd": [["systemctl", "enable", "--now", "--no-block", PREPARE_UNIT]],
    });
    if boot.host.partitions.is_some() {
        // Otherwise cloud-init would grow the root partition over the whole disk.
        own["growpart"] = json!({ "mode": "off" });
    }
    let login = login(boot.hostname, boot.user, boot.authorized_keys, boot.host_private_key, boot.host_public_key);
    // The user's settings come last, as cloud-init gives up on a list at its first failure.
    document([
        login,
        private_link::cloud_config(boot.private_link.as_ref()),
        own,
        boot.host.cloud_config.rest.clone().into(),
    ])
}

/// The account that rke2w logs in with, and the host key by which it recognises the machine.
fn login(hostname: &str, user: &str, keys: &[String], host_private_key: &Secret, host_public_key: &str) -> Value {
    let mut account = json!({
        "name": user,
        "homedir": format!("/home/{user}"),
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "lock_passwd": true,
    });
    // cloud-init's schema refuses an empty list.
    if !keys.is_empty() {
        account["ssh_authorized_keys"] = keys.into();
    }
    json!({
        "hostname": hostname,
        // Without this, each sudo would ask DNS for the machine's own name.
        "manage_etc_hosts": "localhost",
        "disable_root": true,
        "users": [account],
        "ssh_deletekeys": true,
        "ssh_keys": { "ed25519_private": host_private_key.expose(), "ed25519_public": host_public_key },
    })
}

fn document(parts: impl IntoIterator<Item = Value>) -> Result<String, Problem> {
    let mut config = Tree::new();
    for part in parts {
        if let Value::Object(part) = part {
            append(&mut config, part);
        }
    }
    Ok(format!("#cloud-config\n{}", super::yaml(&config)?))
}

/// cloud-init unpacks gzip by itself. The header holds no time, so equal text gives equal bytes.
pub fn compress(cloud_config: &str) -> Result<UserData, Problem> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let bytes = encoder.write_all(cloud_config.as_bytes()).and_then(|()| encoder.finish());
    bytes.map(UserData).map_err(|error| Problem::new(error).during("compressing user-data"))
}

fn files(boot: &FirstBoot) -> Result<Vec<File>, Problem> {
    let drop_ins = format!("/etc/systemd/system/rke2-{}.service.d", boot.role);
    let mut files = vec![
        File::text("/etc/rke2w/prepare.conf", settings(boot)?),
        File::text(FIREWALL_RULES, boot.firewall_rules),
        File::text(SSHD_SETTINGS, include_str!("files/sshd.conf")),
        File::text(format!("/etc/systemd/system/{PREPARE_UNIT}"), include_str!("files/rke2w-prepare.service")),
        File::script("prepare", include_str!("files/prepare.sh")),
        File::script("firewall", include_str!("files/firewall.sh")),
        File::script("install-packages", include_str!("files/install-packages.sh")),
        File::script("download", include_str!("files/download.sh")),
        File::script("install-rke2", include_str!("files/install-rke2.sh")),
    ];
    files.extend(disks::files(boot, &drop_ins)?);
    if boot.host.image_prebuilt {
        files.push(File::script("check-image", include_str!("files/check-image.sh")));
    }
    if let commands @ [_, ..] = boot.host.cloud_config.commands.as_slice() {
        files.push(File::script("run-commands", include_str!("files/run-commands.sh")));
        files.push(File { permissions: "0600", ..File::text("/etc/rke2w/runcmd", commands.join("\n") + "\n") });
    }
    if boot.gpu.is_some() {
        files.push(File::script("install-gpu", include_str!("files/install-gpu.sh")));
        files.push(File::text(format!("{drop_ins}/rke2w-gpu.conf"), include_str!("files/gpu-path.conf")));
    }
    Ok(files)
}

/// The variables that `prepare.sh` reads.
fn settings(boot: &FirstBoot) -> Result<String, Problem> {
    let HostSettings { image_prebuilt, cloud_config, partitions, .. } = boot.host;
    let mut text = format!("RKE2_VERSION={}\n", words([boot.rke2_version.to_string()])?);
    if *image_prebuilt {
        text += "PREBUILT=yes\n";
    }
    if boot.awaits_egress {
        text += "AWAITS_EGRESS=yes\n";
    }
    if boot.accepts_cgroup_v1 {
        text += "ACCEPTS_CGROUP_V1=yes\n";
    }
    if !cloud_config.packages.is_empty() {
        text += &format!("PACKAGES=({})\n", words(&cloud_config.packages)?);
    }
    if let Some(partitions) = partitions {
        let extra = partitions.extra.iter().map(|it| format!("{}={}", it.name, it.size_gib.iter().join("")));
        text += &format!("PARTITIONS=({} {})\n", partitions.root_gib, words(extra)?);
    }
    if let Some(gpu) = boot.gpu {
        text += &format!("GPU_TOOLKIT={}\n", words([apt_argument(&gpu.toolkit)])?);
        if let Some(driver) = &gpu.driver {
            text += &format!("GPU_DRIVER={}\n", words([apt_argument(driver)])?);
        }
    }
    Ok(text)
}

fn words(words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String, Problem> {
    let words = words.into_iter().collect_vec();
    shlex::try_join(words.iter().map(AsRef::as_ref)).map_err(|error| Problem::new(error).during("writing user-data"))
}

fn apt_argument(Package { name, version }: &Package) -> String {
    version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}={version}"))
}

#[derive(Serialize)]
struct File {
    path: String,
    permissions: &'static str,
    content: String,
}

impl File {
    fn text(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self { path: path.into(), permissions: "0644", content: content.into() }
    }

    fn script(name: &str, content: &str) -> Self {
        Self { permissions: "0755", ..Self::text(format!("/usr/local/lib/rke2w/{name}"), content) }
    }
}

#[cfg(test)]
mod tests;
