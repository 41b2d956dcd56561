//! Files, packed as the scripts expect them.

use std::io;

use rke2w_core::node::NodeFile;

/// Builds a tar with numbered entries, and an `index` entry that gives each one's mode, owner and path.
pub fn pack(files: &[NodeFile]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut index = String::new();
    for (member, NodeFile { path, contents, mode, owner }) in files.iter().enumerate() {
        let owner = owner.as_deref().unwrap_or("root");
        if !is_plain_path(path) || owner.is_empty() || owner.contains(char::is_whitespace) {
            return Err(io::Error::other(format!("{path:?}, for {owner:?}, is not a plain absolute path and user")));
        }
        index += &format!("{member} {mode:o} {owner} {path}\n");
        append(&mut archive, &member.to_string(), contents)?;
    }
    append(&mut archive, "index", &index)?;
    archive.into_inner()
}

/// Builds a tar of these names and contents.
pub fn pack_flat(files: &[(String, String)]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    files.iter().try_for_each(|(name, contents)| append(&mut archive, name, contents))?;
    archive.into_inner()
}

/// Whether the path is absolute and normalized, so that the node reports the file under exactly this path.
fn is_plain_path(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !matches!(part, "" | "." | "..")))
        && !path.contains(|c: char| c.is_control() || c == '\\')
        && !path.ends_with(' ')
}

fn append(archive: &mut tar::Builder<Vec<u8>>, name: &str, contents: &str) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(contents.len() as u64);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, name, contents.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_path_that_the_node_would_misread() {
        let packs = |path: &str| {
            pack(&[NodeFile { path: path.into(), contents: String::new(), mode: 0o600, owner: None }]).is_ok()
        };
        assert!(packs("/etc/a b/c.yaml"));
        for path in ["etc/a", "/", "/etc/", "/etc/../a", "/etc//a", "/a\n0 644 root /b", "/a\\b", "/a "] {
            assert!(!packs(path), "{path:?}");
        }
    }
}
