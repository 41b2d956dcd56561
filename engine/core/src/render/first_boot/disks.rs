//! The volumes and partitions that the preparation links and mounts.

use std::path::Path;

use itertools::Itertools;

use super::{File, FirstBoot, words};
use crate::problem::Problem;

const RKE2_FOLDER: &str = "/var/lib/rancher/rke2";
const KUBELET_FOLDER: &str = "/var/lib/kubelet";

struct Device<'a> {
    name: &'a str,
    /// The mount point. If unset, the device stays raw.
    folder: Option<&'a str>,
    /// The paths at which the device may appear.
    paths: Vec<String>,
}

pub(super) fn files(boot: &FirstBoot, drop_ins: &str) -> Result<Vec<File>, Problem> {
    let devices = devices(boot);
    if devices.is_empty() {
        return Ok(Vec::new());
    }
    let call = |Device { name, folder, paths }: &Device| {
        let arguments = [name, folder.unwrap_or_default()].into_iter().chain(paths.iter().map(String::as_str));
        Ok::<_, Problem>(format!("/usr/local/lib/rke2w/mount-data {}\n", words(arguments)?))
    };
    let mut files = vec![File::script("mount-data", include_str!("files/mount-data.sh"))];
    let mut calls = devices.iter().map(call).collect::<Result<String, _>>()?;
    let folders = devices.iter().filter_map(|device| device.folder).collect_vec();
    let mut unit = requirement(&folders);
    // The user may have given the kubelet's folder, or a part of it, a volume or partition of its own.
    if folders.contains(&RKE2_FOLDER) && !folders.iter().any(|folder| Path::new(folder).starts_with(KUBELET_FOLDER)) {
        files.push(File::script("mount-kubelet", include_str!("files/mount-kubelet.sh")));
        calls += "/usr/local/lib/rke2w/mount-kubelet\n";
        // Not in `RequiresMountsFor`: systemd could bind the folder before the volume is mounted.
        unit += &mount_before_start(KUBELET_FOLDER);
    }
    files.push(File::text("/etc/rke2w/mounts", calls));
    if !folders.is_empty() {
        files.push(File::text(format!("{drop_ins}/rke2w-data.conf"), unit));
    }
    if boot.host.partitions.is_some() {
        files.push(File::script("partition-disk", include_str!("files/partition-disk.sh")));
    }
    Ok(files)
}

fn devices<'a>(boot: &FirstBoot<'a>) -> Vec<Device<'a>> {
    let rke2 = Device { name: "rke2", folder: Some(RKE2_FOLDER), paths: boot.data_device_paths.to_vec() };
    let volumes = boot.data_volumes.iter().map(|(volume, paths)| Device {
        name: &volume.name,
        folder: volume.mount.as_deref(),
        paths: paths.clone(),
    });
    let partitions = boot.host.partitions.iter().flat_map(|it| &it.extra).map(|partition| Device {
        name: &partition.name,
        folder: partition.mount.as_deref(),
        paths: vec![format!("/dev/disk/by-partlabel/rke2w-{}", partition.name)],
    });
    Some(rke2).filter(|it| !it.paths.is_empty()).into_iter().chain(volumes).chain(partitions).collect()
}

/// A drop-in that keeps RKE2 from starting without these mounts, as it or a workload would then find no data and start
/// empty. `RequiresMountsFor` alone has no effect where systemd has made no unit of the line in fstab.
fn requirement(folders: &[&str]) -> String {
    let mounts = folders.iter().copied().map(mount_before_start).join("");
    format!("[Unit]\nRequiresMountsFor={}\n\n[Service]\n{mounts}", folders.join(" "))
}

fn mount_before_start(folder: &str) -> String {
    format!("ExecStartPre=/bin/sh -c 'mountpoint --quiet {folder} || mount {folder}'\n")
}
