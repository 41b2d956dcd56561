//! OVHcloud's flavors. A name is `<family>-<memory in GB>`, and does not give the cores.

use rke2w_sdk::HOURS_PER_MONTH;
use rke2w_sdk::profile::Offer;
use rke2w_sdk::types::{Flavor, FlavorAccess};

/// Name, cores, disk in GB, GPUs, and the price in millionths of a euro an hour.
type Row = (&'static str, u32, u32, u32, Option<u64>);

const FLAVORS: [Row; 31] = [
    ("d2-2", 1, 25, 0, Some(10_400)),
    ("d2-4", 2, 50, 0, Some(20_600)),
    ("d2-8", 4, 50, 0, Some(37_200)),
    ("b2-7", 2, 50, 0, Some(70_900)),
    ("b2-15", 4, 100, 0, None),
    ("b2-30", 8, 200, 0, None),
    ("b2-60", 16, 400, 0, None),
    ("b2-120", 32, 400, 0, None),
    ("b3-8", 2, 50, 0, Some(51_200)),
    ("b3-16", 4, 100, 0, Some(102_300)),
    ("b3-32", 8, 200, 0, None),
    ("b3-64", 16, 400, 0, None),
    ("b3-128", 32, 400, 0, None),
    ("b3-256", 64, 400, 0, None),
    ("c3-4", 2, 50, 0, Some(45_700)),
    ("c3-8", 4, 100, 0, Some(91_300)),
    ("r3-16", 2, 50, 0, Some(66_300)),
    ("a10-45", 30, 400, 1, None),
    ("a10-90", 60, 400, 2, None),
    ("a100-180", 15, 300, 1, Some(2_750_000)),
    ("a100-360", 30, 500, 2, None),
    ("a100-720", 60, 500, 4, None),
    ("h100-380", 30, 200, 1, Some(2_800_000)),
    ("h100-760", 60, 200, 2, None),
    ("h100-1520", 120, 200, 4, None),
    ("l4-90", 22, 400, 1, Some(750_000)),
    ("l4-180", 45, 400, 2, None),
    ("l4-360", 90, 400, 4, None),
    ("l40s-90", 15, 400, 1, Some(1_400_000)),
    ("l40s-180", 30, 400, 2, None),
    ("l40s-360", 60, 400, 4, None),
];

/// The disk of every `-flex` variant.
const FLEX_DISK_GIB: u32 = 50;

pub fn names() -> Vec<String> {
    FLAVORS.iter().map(|&(name, ..)| name.into()).collect()
}

pub fn find(name: &str) -> Option<Offer> {
    let flex_of = name.strip_suffix("-flex");
    let base = flex_of.unwrap_or(name);
    let &(_, cores, disk_gib, gpus, price) = FLAVORS.iter().find(|(name, ..)| *name == base)?;
    let memory_gib: u64 = base.split_once('-')?.1.parse().ok()?;
    let (disk_gib, price) = flex_of.map_or((disk_gib, price), |_| (FLEX_DISK_GIB, None));
    Some(Offer {
        flavor: Flavor { name: name.into(), cores, memory_mib: memory_gib * 1024, disk_gib, gpus: Some(gpus) },
        access: FlavorAccess::Open,
        price: price.map(|hourly| hourly * HOURS_PER_MONTH),
    })
}

/// The card of a GPU flavor, and the regions that have it. The list is empty if the regions are not known.
pub fn gpu(name: &str) -> Option<(&'static str, &'static [&'static str])> {
    const V100_REGIONS: &[&str] = &["GRA7", "GRA9", "GRA11", "BHS5"];
    Some(match name.split_once('-')?.0 {
        "t1" => ("V100", V100_REGIONS),
        "t2" => ("V100S", V100_REGIONS),
        "a100" => ("A100", &["GRA11"]),
        "h100" => ("H100", &["GRA11"]),
        "l4" => ("L4", &["GRA11"]),
        "l40s" => ("L40S", &["GRA11"]),
        "a10" => ("A10", &[]),
        "h200" => ("H200", &[]),
        "rtx5000" => ("RTX 5000", &[]),
        _ => return None,
    })
}
