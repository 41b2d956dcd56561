//! Infomaniak's flavors, whose names give their size:
//! `[<gpu>-]a<cores>-ram<GiB>-disk<GiB>[-perf<1|2>]`. Prices are millionths of a franc an hour.

use rke2w_sdk::HOURS_PER_MONTH;
use rke2w_sdk::profile::Offer;
use rke2w_sdk::types::{Flavor, FlavorAccess};

/// Cores, memory, and the list price with no disk.
const PUBLIC_SIZES: [(u16, u16, u64); 10] = [
    (1, 2, 4_020),
    (2, 4, 8_050),
    (4, 8, 16_100),
    (4, 16, 22_400),
    (8, 16, 32_190),
    (8, 32, 44_800),
    (12, 24, 48_290),
    (12, 48, 67_200),
    (16, 32, 64_390),
    (16, 64, 89_600),
];
const DISKS: [u16; 4] = [0, 20, 50, 80];
/// The one public flavor that is outside the grid of sizes and disks.
const ODD_FLAVOR: &str = "a1-ram4-disk80-perf1";
/// Flavors with this many cores are available on request, with 2 or 4 GiB for each core.
const LARGE_CORES: [u16; 4] = [24, 32, 48, 64];

struct Gpu {
    prefix: &'static str,
    card: &'static str,
    count: u32,
    surcharge: u64,
    fewest_cores: u16,
    /// The disks that the price list offers with this GPU.
    disks: &'static [&'static str],
}

/// The core counts of GPU flavors, which have 2 GiB for each core.
const GPU_CORES: [u16; 5] = [4, 8, 16, 32, 64];
const FAST_DISKS: &[&str] = &["disk50-perf2", "disk80-perf2"];
const NO_DISK: &[&str] = &["disk0"];

#[rustfmt::skip]
const GPUS: [Gpu; 6] = [
    Gpu { prefix: "nva2-", card: "A2", count: 1, surcharge: 134_330, fewest_cores: 4, disks: FAST_DISKS },
    Gpu { prefix: "nvt4-", card: "T4", count: 1, surcharge: 208_680, fewest_cores: 4, disks: FAST_DISKS },
    Gpu { prefix: "nvl4-", card: "L4", count: 1, surcharge: 254_420, fewest_cores: 4, disks: FAST_DISKS },
    Gpu { prefix: "nvl42-", card: "L4", count: 2, surcharge: 508_840, fewest_cores: 8, disks: NO_DISK },
    Gpu { prefix: "nvl44-", card: "L4", count: 4, surcharge: 1_017_660, fewest_cores: 16, disks: NO_DISK },
    Gpu { prefix: "nvl40s-", card: "L40S", count: 1, surcharge: 640_150, fewest_cores: 16, disks: NO_DISK },
];

/// The parts of a well-formed flavor name.
pub struct Shape<'a> {
    name: &'a str,
    gpu: Option<&'static Gpu>,
    cores: u16,
    memory_gib: u16,
    disk_gib: u16,
    /// The disk's speed class, 1 or 2, or 0 with no disk.
    perf: u16,
}

impl<'a> Shape<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let gpu = GPUS.iter().find(|gpu| name.starts_with(gpu.prefix));
        let mut parts = name.split('-').skip(usize::from(gpu.is_some()));
        let mut number = |label| {
            let digits = parts.next()?.strip_prefix(label)?;
            let number: u16 = digits.parse().ok()?;
            (number.to_string() == digits).then_some(number)
        };
        let cores = number("a").filter(|&cores| cores > 0)?;
        let memory_gib = number("ram").filter(|&memory| memory > 0)?;
        let disk_gib = number("disk")?;
        let perf = match disk_gib {
            0 => 0,
            _ => number("perf").filter(|perf| (1..=2).contains(perf))?,
        };
        parts.next().is_none().then_some(Self { name, gpu, cores, memory_gib, disk_gib, perf })
    }

    pub fn offer(&self) -> Offer {
        Offer {
            flavor: Flavor {
                name: self.name.into(),
                cores: self.cores.into(),
                memory_mib: u64::from(self.memory_gib) * 1024,
                disk_gib: self.disk_gib.into(),
                gpus: Some(self.gpu.map_or(0, |gpu| gpu.count)),
            },
            access: self.access(),
            price: Some(self.hourly_price() * HOURS_PER_MONTH),
        }
    }

    /// Whether Infomaniak sells this size, openly or on request.
    pub fn is_sold(&self) -> bool {
        let size_is_sold = match self.gpu {
            Some(_) => self.cores >= 4,
            None => self.list_price().is_some() || self.is_large() || self.name == ODD_FLAVOR,
        };
        size_is_sold && DISKS.contains(&self.disk_gib) && (self.perf < 2 || self.cores >= 4)
    }

    fn is_large(&self) -> bool {
        LARGE_CORES.contains(&self.cores) && [self.cores * 2, self.cores * 4].contains(&self.memory_gib)
    }

    fn access(&self) -> FlavorAccess {
        let what = match self.gpu {
            Some(gpu) => format!("NVIDIA {} GPU flavors", gpu.card),
            None if self.is_large() => "flavors of more than 16 cores".into(),
            None if self.perf == 2 => "perf2 flavors".into(),
            None => return FlavorAccess::Open,
        };
        FlavorAccess::OnRequest(format!(
            "ask Infomaniak's support to enable {what} for your project, naming the flavor and the region"
        ))
    }

    fn list_price(&self) -> Option<u64> {
        PUBLIC_SIZES
            .iter()
            .find(|&&(cores, memory, _)| (cores, memory) == (self.cores, self.memory_gib))
            .map(|&(.., price)| price)
    }

    fn hourly_price(&self) -> u64 {
        let machine = self.list_price().filter(|_| self.disk_gib == 0);
        machine.unwrap_or_else(|| self.fitted_price()) + self.gpu.map_or(0, |gpu| gpu.surcharge)
    }

    /// The price list is linear in cores, memory and disk, to within its last decimal.
    fn fitted_price(&self) -> u64 {
        let hundredths = 244_874 * u64::from(self.cores)
            + 78_782 * u64::from(self.memory_gib)
            + 11_890 * u64::from(self.disk_gib) * u64::from(self.perf);
        (hundredths + 500) / 1000 * 10
    }
}

/// The names of the flavors that every project has, followed by the names of the GPU flavors.
pub fn listed() -> Vec<String> {
    let grid = PUBLIC_SIZES.iter().flat_map(|(cores, memory, _)| {
        DISKS.map(|disk| {
            let perf = if disk == 0 { "" } else { "-perf1" };
            format!("a{cores}-ram{memory}-disk{disk}{perf}")
        })
    });
    let with_gpus = GPUS.iter().flat_map(|gpu| {
        let sizes = GPU_CORES.into_iter().filter(|&cores| cores >= gpu.fewest_cores);
        sizes.flat_map(move |cores| {
            gpu.disks.iter().map(move |disk| format!("{}a{cores}-ram{}-{disk}", gpu.prefix, cores * 2))
        })
    });
    grid.chain([ODD_FLAVOR.to_owned()]).chain(with_gpus).collect()
}

/// A hint that lists the flavors that every project has.
pub fn public_sizes() -> String {
    let sizes = PUBLIC_SIZES.map(|(cores, memory, _)| format!("a{cores}-ram{memory}"));
    format!("every project has {}, each with -disk0, -disk20-perf1, -disk50-perf1 or -disk80-perf1", sizes.join(", "))
}
