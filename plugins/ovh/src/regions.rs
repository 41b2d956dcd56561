//! OVHcloud's regions. The list is not complete, so a region's kind also follows from its name.

pub const SINGLE_ZONE: [&str; 14] = [
    "BHS5",
    "DE1",
    "GRA5",
    "GRA7",
    "GRA9",
    "GRA11",
    "RBX-A",
    "SBG5",
    "SGP1",
    "SYD1",
    "UK1",
    "WAW1",
    "US-EAST-VA-1",
    "US-WEST-OR-1",
];
pub const THREE_ZONES: [&str; 2] = ["EU-WEST-PAR", "EU-SOUTH-MIL"];
/// The sites whose Swift also has an S3 API.
const SWIFT_SITES: [&str; 6] = ["BHS", "DE", "GRA", "SBG", "UK", "WAW"];
const PARIS_ZONES: [&str; 3] = ["eu-west-par-a", "eu-west-par-b", "eu-west-par-c"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    SingleZone,
    ThreeZones,
    /// A small site with no gateway, floating IP, load balancer or GPU.
    LocalZone,
}

impl Kind {
    pub fn of(region: &str) -> Self {
        if THREE_ZONES.contains(&region) {
            Self::ThreeZones
        } else if region.contains("-LZ-") {
            Self::LocalZone
        } else {
            Self::SingleZone
        }
    }
}

pub fn is_known(region: &str) -> bool {
    Kind::of(region) != Kind::SingleZone || SINGLE_ZONE.contains(&region)
}

/// The region's zones. Empty if they are not known.
pub fn zones(region: &str) -> &'static [&'static str] {
    match region {
        "EU-WEST-PAR" => &PARIS_ZONES,
        _ => &[],
    }
}

fn site_of(region: &str) -> &str {
    region.trim_end_matches(|it: char| it.is_ascii_digit())
}

/// The S3 name of a region's site, if Swift's containers there are also S3 buckets.
pub fn swift_site(region: &str) -> Option<String> {
    let site = site_of(region);
    SWIFT_SITES.contains(&site).then(|| site.to_ascii_lowercase())
}

/// The regions of a site such as `GRA`, which by itself has only object storage.
pub fn numbered(site: &str) -> Vec<&'static str> {
    let at_site = |region: &&str| site_of(region) == site;
    let regions = SINGLE_ZONE.into_iter().filter(|&region| region != site);
    regions.filter(at_site).collect()
}

/// Accounts in the United States belong to a separate company, with its own Keystone.
pub fn endpoint(region: &str) -> &'static str {
    if region.starts_with("US-") { "https://auth.cloud.ovh.us/v3" } else { "https://auth.cloud.ovh.net/v3" }
}
