//! `data_volumes` and `partitions`: a node's further storage.

use std::fmt::{self, Display};
use std::path::Path;

use crate::cloud::Disk;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::{gibibytes, not_a, text};

/// The most data volumes, and the most partitions, that a pool may have.
const MAX_DEVICES: usize = 16;
/// The length limit of an ext4 label.
const MAX_NAME_LENGTH: usize = 16;
const SMALLEST_ROOT_GIB: u32 = 4;
/// A mount on, above or inside one of these folders would hide files that the system or RKE2 needs.
const RESERVED_FOLDERS: [&str; 16] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib/cloud",
    "/var/lib/dpkg",
    "/var/lib/rancher/rke2",
    "/var/lib/rke2w",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataVolume {
    pub name: String,
    pub disk: Disk,
    /// If unset, the volume stays a raw device.
    pub mount: Option<String>,
}

/// How the boot disk is shared out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partitions {
    /// Where the root partition ends, from the start of the disk. So it includes the image's boot partitions.
    pub root_gib: u32,
    pub extra: Vec<Partition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    /// Only the last partition may have no size, and then takes the rest of the disk.
    pub size_gib: Option<u32>,
    /// If unset, the partition stays a raw device.
    pub mount: Option<String>,
}

impl Partitions {
    /// The layout as the state stores it. A change to this text replaces the pool's nodes.
    pub fn build(&self) -> String {
        let extra = self.extra.iter().map(|Partition { name, size_gib, mount }| {
            format!(", {name}={}:{}", size_gib.unwrap_or_default(), mount.as_deref().unwrap_or_default())
        });
        format!("root={}{}", self.root_gib, extra.collect::<String>())
    }

    /// The smallest disk that holds them.
    pub fn least_gib(&self) -> u32 {
        self.root_gib + self.extra.iter().map(|partition| partition.size_gib.unwrap_or(1)).sum::<u32>()
    }
}

impl DataVolume {
    /// The settings that only a new machine can change. The size is not among them, as a volume can grow in place.
    pub fn build(&self) -> String {
        format!("{}={}", self.name, self.mount.as_deref().unwrap_or_default())
    }
}

impl Display for DataVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.disk, usage(self.mount.as_deref()))
    }
}

impl Display for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "root {} GiB", self.root_gib)?;
        self.extra.iter().try_for_each(|Partition { name, size_gib, mount }| {
            let size = size_gib.map_or_else(|| "the rest".to_owned(), |size| format!("{size} GiB"));
            write!(f, ", {name} {size} {}", usage(mount.as_deref()))
        })
    }
}

fn usage(mount: Option<&str>) -> String {
    mount.map_or_else(|| "raw".to_owned(), |folder| format!("at {folder}"))
}

/// Reads one pool's volumes and partitions together, as names and mount points must be unique across both.
#[derive(Default)]
pub(crate) struct Disks {
    names: Vec<String>,
    folders: Vec<String>,
}

impl Disks {
    pub fn volumes(&mut self, field: &Field) -> Read<Vec<DataVolume>> {
        check_count(field)?;
        Ok(field.list(|item| {
            item.table(|table| DataVolume {
                name: table.required("name", "data", |field| self.name(field)).unwrap_or_default(),
                disk: Disk {
                    size_gib: table.required("size", "20", gibibytes).unwrap_or_default(),
                    volume_type: table.optional("type", text),
                },
                mount: table.optional("mount", |field| self.folder(field)),
            })
        }))
    }

    pub fn partitions(&mut self, field: &Field) -> Read<Partitions> {
        field.table(|table| Partitions {
            root_gib: table.required("root", "20", root_size).unwrap_or_default(),
            extra: table.required("extra", "[{ name: data }]", |field| self.extra(field)).unwrap_or_default(),
        })
    }

    fn extra(&mut self, field: &Field) -> Read<Vec<Partition>> {
        let mut left = check_count(field)?;
        if left == 0 {
            return Err(Problem::new("there is no partition to make").hint("list one, or remove `partitions`"));
        }
        Ok(field.list(|item| {
            left -= 1;
            item.table(|table| Partition {
                name: table.required("name", "data", |field| self.name(field)).unwrap_or_default(),
                size_gib: match left {
                    0 => table.optional("size", gibibytes),
                    _ => table.required("size", "20", gibibytes),
                },
                mount: table.optional("mount", |field| self.folder(field)),
            })
        }))
    }

    fn name(&mut self, field: &Field) -> Read<String> {
        let name = text(field)?;
        let is_valid = name.len() <= MAX_NAME_LENGTH
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9'));
        if !is_valid {
            return Err(not_a("a name for a volume or partition", &name)
                .hint(format!("use at most {MAX_NAME_LENGTH} lower-case letters and digits, a letter first")));
        }
        if name == "rke2" || name == "boot" || self.names.contains(&name) {
            return Err(Problem::new(format!("the name `{name}` is taken"))
                .hint("give each volume and partition of a pool its own; `rke2` is that of `rke2_volume`"));
        }
        self.names.push(name.clone());
        Ok(name)
    }

    /// Reads a mount point. It may have only characters that need no escape in fstab or a systemd unit.
    fn folder(&mut self, field: &Field) -> Read<String> {
        let written = field.text()?;
        let folder = written.trim_end_matches('/');
        let is_part = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !folder.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_part)) {
            return Err(not_a("a folder to mount at", written)
                .hint("write a full path of letters, digits and `-_.`, such as `/mnt/data`"));
        }
        let overlaps = |other: &&str| Path::new(other).starts_with(folder) || Path::new(folder).starts_with(other);
        if let Some(other) = RESERVED_FOLDERS.into_iter().chain(self.folders.iter().map(String::as_str)).find(overlaps)
        {
            return Err(Problem::new(format!("a mount at {folder} would overlap with {other}"))
                .hint("choose a folder of its own, such as `/mnt/data`; RKE2's data goes on `rke2_volume`"));
        }
        self.folders.push(folder.to_owned());
        Ok(folder.to_owned())
    }
}

fn check_count(field: &Field) -> Read<usize> {
    match field.items().filter(|item| !item.node.is_blank()).count() {
        count @ ..=MAX_DEVICES => Ok(count),
        _ => Err(Problem::new(format!("there are more than {MAX_DEVICES}")).hint("use fewer and larger ones")),
    }
}

fn root_size(field: &Field) -> Read<u32> {
    match gibibytes(field)? {
        size @ SMALLEST_ROOT_GIB.. => Ok(size),
        size => Err(Problem::new(format!("{size} GiB is too small for the system")).hint("give root 10 GiB or more")),
    }
}
