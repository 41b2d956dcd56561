//! Proxmox makes a VM of any size, so a flavor's name spells that out: `4cpu-8gb`.

use rke2w_sdk::types::Flavor;
use rke2w_sdk::{Error, Result};

pub const COMMON: [&str; 6] = ["2cpu-4gb", "2cpu-8gb", "4cpu-8gb", "4cpu-16gb", "8cpu-16gb", "8cpu-32gb"];

pub fn parse(name: &str) -> Result<Flavor> {
    let size = || {
        let (cores, memory) = name.split_once("cpu-")?;
        let mib = |unit, factor| memory.strip_suffix(unit)?.parse::<u32>().ok().map(|it| u64::from(it) * factor);
        Some((cores.parse().ok()?, mib("gb", 1024).or_else(|| mib("mb", 1))?))
    };
    match size() {
        Some((cores @ 1.., memory_mib @ 512..)) => {
            Ok(Flavor { name: name.into(), cores, memory_mib, disk_gib: 0, gpus: None })
        }
        _ => Err(Error::invalid(format!("`{name}` is not a size of machine"))
            .with_hint("write its cores and memory, from 512 MiB up, as 4cpu-8gb or 2cpu-3584mb")),
    }
}

pub fn name(cores: u32, memory_mib: u64) -> String {
    match memory_mib % 1024 {
        0 => format!("{cores}cpu-{}gb", memory_mib / 1024),
        _ => format!("{cores}cpu-{memory_mib}mb"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_its_size() {
        for written in COMMON.into_iter().chain(["3cpu-3584mb"]) {
            let flavor = parse(written).unwrap();
            assert_eq!(name(flavor.cores, flavor.memory_mib), written);
        }
        for wrong in ["", "0cpu-4gb", "2cpu-4mb", "2cpu-4", "2cpu-1.5gb", "2cpu-99999999999gb"] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
