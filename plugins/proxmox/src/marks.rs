//! The marks that record which cluster owns a VM, a seed or a volume. All are valid as tags, which hold no `=`, `:` or
//! `/`.

use sha2::{Digest, Sha256};

pub const PREFIX: &str = "rke2w.";
const VOLUME_TAG: &str = "rke2w.volume.";

/// One resource of one cluster.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub cluster: &'a str,
    pub key: &'a str,
}

impl<'a> Name<'a> {
    /// The engine's ID of the machine. The VM's own ID is not suitable: it is chosen late, and is reused.
    pub fn id(self) -> String {
        format!("{}.{}", self.cluster, self.key)
    }

    pub fn of_id(id: &'a str) -> Option<Self> {
        id.split_once('.').map(|(cluster, key)| Self { cluster, key })
    }

    /// The mark that a VM carries as a tag and as a line of its notes. It includes the VM's ID, because a copy of the
    /// VM inherits both the tag and the notes.
    pub fn mark(self, vmid: u32) -> String {
        format!("{PREFIX}{}.{vmid}", self.id())
    }

    /// A stable hash, from which values that must not change are derived, such as the MAC address.
    pub fn digest(self) -> [u8; 32] {
        Sha256::digest(self.id()).into()
    }
}

/// The name in a mark, if that is for this VM.
pub fn name_in(mark: &str, vmid: u32) -> Option<Name<'_>> {
    Name::of_id(mark.trim().strip_prefix(PREFIX)?.strip_suffix(&format!(".{vmid}"))?)
}

/// The key in a mark, if the mark is for this cluster and this VM.
pub fn key_in<'a>(mark: &'a str, cluster: &str, vmid: u32) -> Option<&'a str> {
    name_in(mark, vmid).filter(|name| name.cluster == cluster).map(|name| name.key)
}

/// A VM names its volumes in tags, which can be read while its host is down.
pub fn volume_tag(key: &str) -> String {
    format!("{VOLUME_TAG}{key}")
}

pub fn volume_in(tag: &str) -> Option<&str> {
    tag.strip_prefix(VOLUME_TAG)
}

pub fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_holds_for_one_cluster_and_one_vm() {
        let mark = Name { cluster: "abc", key: "demo-server-1" }.mark(1100);
        assert_eq!(key_in(&format!("{mark}\r"), "abc", 1100), Some("demo-server-1"));
        assert_eq!([key_in(&mark, "ab", 1100), key_in(&mark, "abc", 100), key_in(&mark, "abc", 1101)], [None; 3]);
    }
}
