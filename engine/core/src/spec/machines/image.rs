//! What the name of an image tells about its system.

use itertools::Itertools;

use crate::spec::{Pool, Rke2Value};

/// The releases of Ubuntu and Debian that boot with cgroup v1, back to those that clouds still list.
const CGROUP_V1_CODE_NAMES: [&str; 5] = ["xenial", "bionic", "focal", "stretch", "buster"];
/// Ubuntu boots with cgroup v2 from 21.10 on, and Debian from 11 on.
const FIRST_UBUNTU_WITH_CGROUP_V2: (u32, u32) = (21, 10);
const FIRST_DEBIAN_WITH_CGROUP_V2: u32 = 11;

/// What to tell the user about an image whose name says that it boots with cgroup v1. A name is only
/// a sign, as an image can be built to boot otherwise: the first boot checks the machine itself.
pub fn cgroup_v1_objection(image: &str) -> Option<(String, &'static str)> {
    boots_with_cgroup_v1(image).then(|| {
        let message =
            format!("`{image}` boots with cgroup v1, on which the kubelet of RKE2 1.35 or newer does not start");
        (message, "choose Ubuntu 24.04, or another image that boots with cgroup v2")
    })
}

impl Pool {
    /// Whether the user has told the pool's kubelets to start on cgroup v1 all the same.
    pub fn accepts_cgroup_v1(&self) -> bool {
        let setting = self.kubelet_config.as_ref().and_then(|config| config.get("failCgroupV1"));
        let is_the_flag = |argument: &String| argument.trim_start_matches('-') == "fail-cgroupv1=false";
        setting.is_some_and(|value| *value == false)
            || matches!(self.rke2_config.get("kubelet-arg"), Some(Rke2Value::List(all)) if all.iter().any(is_the_flag))
    }
}

fn boots_with_cgroup_v1(image: &str) -> bool {
    let name = image.to_lowercase();
    let has_old_code_name = name.split(|c: char| !c.is_alphabetic()).any(|word| CGROUP_V1_CODE_NAMES.contains(&word));
    let after = |system| name.split_once(system).map(|(_, rest)| rest);
    has_old_code_name
        || after("ubuntu").and_then(ubuntu_release).is_some_and(|release| release < FIRST_UBUNTU_WITH_CGROUP_V2)
        || after("debian").and_then(debian_release).is_some_and(|release| release < FIRST_DEBIAN_WITH_CGROUP_V2)
}

/// The year and month in the first number of the text, if it is written as `20.04`, `20-04` or `2004`.
fn ubuntu_release(text: &str) -> Option<(u32, u32)> {
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty()).collect_vec();
    let (year, month) = match numbers.as_slice() {
        [joined, ..] if joined.len() == 4 => joined.split_at(2),
        [year, month, ..] if year.len() == 2 => (*year, *month),
        _ => return None,
    };
    matches!(month, "04" | "10").then(|| year.parse().ok().zip(month.parse().ok())).flatten()
}

/// The number that the text starts with, after any separator.
fn debian_release(text: &str) -> Option<u32> {
    text.trim_start_matches([' ', '-', '_']).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_an_old_release_counts_as_cgroup_v1() {
        let old = ["Ubuntu 20.04.6 LTS", "ubuntu-18-04-amd64", "ubuntu2004", "focal-server-cloudimg", "Debian 10.13"];
        for name in old {
            assert!(boots_with_cgroup_v1(name), "{name}");
        }
        let others = [
            "Ubuntu 22.04",
            "ubuntu-2404-lts",
            "ubuntu-noble-20241004",
            "ubuntu-24.04-2020-04-01",
            "ubuntu-16gb",
            "debian-13-genericcloud-amd64.qcow2",
            "debian-k8s-1.35",
            "2004",
        ];
        for name in others {
            assert!(!boots_with_cgroup_v1(name), "{name}");
        }
    }
}
