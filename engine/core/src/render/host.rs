//! What the kubelet and the machine around RKE2 must be told.

use serde_json::Value;

use super::{ManagedFile, TakesEffect, yaml};
use crate::cloud::Role;
use crate::problem::Problem;
use crate::spec::{KUBELET_HEAD, Pool, merged};

const KUBELET: &str = "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/50-rke2w.conf";
/// Overwrites Ubuntu's file, which limits a shutdown delay to 30 s. A kubelet that wants more then gets no delay at
/// all.
const SHUTDOWN_CAP: &str = "/etc/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf";
const LOGIN_SHELL: &str = "/etc/profile.d/rke2w.sh";
const CONTAINERD_TEMPLATE: &str = "/var/lib/rancher/rke2/agent/etc/containerd/config-v3.toml.tmpl";
const CIS_SYSCTLS: &str = "/etc/sysctl.d/60-rke2w-cis.conf";
/// The script that pushes files loads a file of this name at once, so RKE2 needs no restart for it.
const APPARMOR_SYSCTL: &str = "/etc/sysctl.d/60-rke2w-apparmor.conf";
const ETCD_USER: &str = "/etc/sysusers.d/rke2w-etcd.conf";

const GRACEFUL_SHUTDOWN: [(&str, &str); 2] =
    [("shutdownGracePeriod", "30s"), ("shutdownGracePeriodCriticalPods", "10s")];

pub(super) fn files(pool: &Pool) -> Result<Vec<ManagedFile>, Problem> {
    let written = pool.kubelet_config.clone().unwrap_or_default();
    // The fields of graceful shutdown depend on each other, so one of the user's replaces all of rke2w's.
    let has_own_shutdown = written.keys().any(|field| field.starts_with("shutdownGracePeriod"));
    let shutdown = GRACEFUL_SHUTDOWN.into_iter().filter(|_| !has_own_shutdown);
    let kubelet = merged(KUBELET_HEAD.into_iter().chain(shutdown).collect::<Value>(), &written);

    let mut files = vec![
        ManagedFile::private("kubelet_config", KUBELET, yaml(&kubelet)?, TakesEffect::Restart),
        ManagedFile::public(
            "the login shell's settings",
            LOGIN_SHELL,
            include_str!("login-shell.sh"),
            TakesEffect::Live,
        ),
        // Every node gets it, as an image's name does not tell its kernel, and a node can be upgraded in place.
        ManagedFile::public(
            "AppArmor's setting for containers",
            APPARMOR_SYSCTL,
            include_str!("apparmor-sysctl.conf"),
            TakesEffect::Live,
        ),
        ManagedFile::public(
            "kubelet_config",
            SHUTDOWN_CAP,
            "# The kubelet sets how long a shutdown may wait.\n",
            TakesEffect::Live,
        ),
    ];
    if let Some(template) = &pool.host.containerd_template {
        files.push(ManagedFile::private(
            "containerd_template",
            CONTAINERD_TEMPLATE,
            template.clone(),
            TakesEffect::Restart,
        ));
    }
    files.extend(hardening(pool));
    Ok(files)
}

/// The replacement for a file that is no longer wanted. Its contents act as if the file did not exist.
pub(super) fn neutral(path: &str, role: Role) -> Option<ManagedFile> {
    match path {
        CONTAINERD_TEMPLATE => Some(ManagedFile::private(
            "containerd_template",
            path,
            "{{ template \"base\" . }}\n".to_owned(),
            TakesEffect::Restart,
        )),
        _ if [CIS_SYSCTLS, ETCD_USER, &profile_drop_in(role)].contains(&path) => Some(ManagedFile::public(
            "rke2_config.profile",
            path,
            "# RKE2 has no profile that needs this.\n",
            TakesEffect::Live,
        )),
        _ => super::egress::neutral(path, role),
    }
}

fn profile_drop_in(role: Role) -> String {
    format!("/etc/systemd/system/rke2-{role}.service.d/rke2w-profile.conf")
}

/// The host settings that RKE2's `profile` and the kubelet's `protect-kernel-defaults` require. Both exit if these are
/// missing, but do not make them.
fn hardening(pool: &Pool) -> Vec<ManagedFile> {
    let has_profile = pool.rke2_text("profile").is_some();
    let cause = if has_profile { "rke2_config.profile" } else { "protect-kernel-defaults" };
    let file = |path: &str, contents: &str| ManagedFile::public(cause, path, contents, TakesEffect::Restart);
    let (mut files, mut unit) = (Vec::new(), "[Service]\n".to_owned());
    if pool.protects_kernel_defaults() {
        let sysctls = "vm.overcommit_memory=1\nvm.panic_on_oom=0\nkernel.panic=10\nkernel.panic_on_oops=1\n";
        files.push(file(CIS_SYSCTLS, sysctls));
        unit += &format!("ExecStartPre=/usr/lib/systemd/systemd-sysctl {CIS_SYSCTLS}\n");
    }
    if has_profile && pool.role == Role::Server {
        files.push(file(ETCD_USER, "u etcd - \"etcd of RKE2\"\n"));
        unit += &format!("ExecStartPre=systemd-sysusers {ETCD_USER}\n");
    }
    if has_profile || !files.is_empty() {
        files.push(file(&profile_drop_in(pool.role), &unit));
    }
    files
}
