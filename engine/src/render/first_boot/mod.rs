//! A machine's user-data. It prepares the machine, holds no secret of the cluster, and never starts RKE2.

use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use crate::cloud::{Role, UserData};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::{Gpu, Package, Rke2Version};

/// Where a node keeps its rules: comments, and lines of `<tcp|udp|icmp|any> <port|first:last|-> <CIDR>`.
pub const FIREWALL_RULES: &str = "/etc/rke2w/firewall.rules";

const PREPARE_UNIT: &str = "rke2w-prepare.service";

/// All that is fixed for the life of a machine.
#[derive(Debug, Clone)]
pub struct FirstBoot<'a> {
    pub hostname: &'a str,
    /// Made if the image lacks it.
    pub user: &'a str,
    pub role: Role,
    pub authorized_keys: &'a [String],
    /// Used once: whoever can read user-data knows it.
    pub host_private_key: &'a Secret,
    pub host_public_key: &'a str,
    pub rke2_version: Rke2Version,
    /// Where the RKE2 volume may appear. Empty when there is none.
    pub data_device_paths: &'a [String],
    pub firewall_rules: &'a str,
    pub gpu: Option<&'a Gpu>,
}

pub fn cloud_config(boot: &FirstBoot) -> Result<String, Problem> {
    let config = CloudConfig {
        hostname: boot.hostname,
        // Or each sudo would ask DNS for the machine's own name.
        manage_etc_hosts: "localhost",
        disable_root: true,
        users: [User {
            name: boot.user,
            homedir: format!("/home/{}", boot.user),
            shell: "/bin/bash",
            sudo: "ALL=(ALL) NOPASSWD:ALL",
            lock_passwd: true,
            ssh_authorized_keys: boot.authorized_keys,
        }],
        ssh_deletekeys: true,
        ssh_keys: HostKey { ed25519_private: boot.host_private_key.expose(), ed25519_public: boot.host_public_key },
        write_files: files(boot)?,
        // A unit, as `runcmd` neither resumes after a reboot nor can be started again.
        runcmd: [["systemctl", "enable", "--now", "--no-block", PREPARE_UNIT]],
    };
    let yaml = serde_saphyr::to_string(&config).map_err(|error| Problem::new(error).during("writing user-data"))?;
    Ok(format!("#cloud-config\n{yaml}"))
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
        File::text("/etc/ssh/sshd_config.d/10-rke2w.conf", include_str!("files/sshd.conf")),
        File::text(format!("/etc/systemd/system/{PREPARE_UNIT}"), include_str!("files/rke2w-prepare.service")),
        File::script("prepare", include_str!("files/prepare.sh")),
        File::script("firewall", include_str!("files/firewall.sh")),
        File::script("install-packages", include_str!("files/install-packages.sh")),
        File::script("download", include_str!("files/download.sh")),
        File::script("install-rke2", include_str!("files/install-rke2.sh")),
    ];
    if !boot.data_device_paths.is_empty() {
        files.push(File::script("mount-data", include_str!("files/mount-data.sh")));
        files.push(File::text(format!("{drop_ins}/rke2w-data.conf"), include_str!("files/data-mount.conf")));
    }
    if boot.gpu.is_some() {
        files.push(File::script("install-gpu", include_str!("files/install-gpu.sh")));
        files.push(File::text(format!("{drop_ins}/rke2w-gpu.conf"), include_str!("files/gpu-path.conf")));
    }
    Ok(files)
}

/// The variables that `prepare.sh` reads.
fn settings(boot: &FirstBoot) -> Result<String, Problem> {
    let mut text = format!("RKE2_VERSION={}\n", words(&[boot.rke2_version.to_string()])?);
    text += &format!("DATA_DEVICES=({})\n", words(boot.data_device_paths)?);
    if let Some(gpu) = boot.gpu {
        text += &format!("GPU_TOOLKIT={}\n", words(&[apt_argument(&gpu.toolkit)])?);
        if let Some(driver) = &gpu.driver {
            text += &format!("GPU_DRIVER={}\n", words(&[apt_argument(driver)])?);
        }
    }
    Ok(text)
}

fn words(words: &[String]) -> Result<String, Problem> {
    shlex::try_join(words.iter().map(String::as_str))
        .map_err(|error| Problem::new(error).during(format!("writing {words:?} into user-data")))
}

fn apt_argument(Package { name, version }: &Package) -> String {
    version.as_ref().map_or_else(|| name.clone(), |version| format!("{name}={version}"))
}

#[derive(Serialize)]
struct CloudConfig<'a> {
    hostname: &'a str,
    manage_etc_hosts: &'a str,
    disable_root: bool,
    users: [User<'a>; 1],
    ssh_deletekeys: bool,
    ssh_keys: HostKey<'a>,
    write_files: Vec<File>,
    runcmd: [[&'a str; 5]; 1],
}

#[derive(Serialize)]
struct User<'a> {
    name: &'a str,
    homedir: String,
    shell: &'a str,
    sudo: &'a str,
    lock_passwd: bool,
    /// cloud-init's schema refuses an empty list.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    ssh_authorized_keys: &'a [String],
}

#[derive(Serialize)]
struct HostKey<'a> {
    ed25519_private: &'a str,
    ed25519_public: &'a str,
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
