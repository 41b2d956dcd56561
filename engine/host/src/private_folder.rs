//! Folders whose contents rke2w trusts: the cache of machine code, and the record of accepted plugins.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const ROOT: u32 = 0;
const STICKY: u32 = 0o1000;

/// Creates the folder if it is missing, and returns its real path. Fails if another user can change its contents.
pub fn folder(path: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let real = path.canonicalize()?;
    let user = rustix::process::geteuid().as_raw();
    for (height, step) in real.ancestors().enumerate() {
        let found = fs::metadata(step)?;
        let access = Access { owner: found.uid(), group: found.gid(), mode: found.mode() };
        if let Some(flaw) = access.flaw(user, height > 0) {
            return Err(io::Error::other(format!("{} {flaw}", step.display())));
        }
    }
    // With mode 0700 on the folder, it does not matter which modes the umask gives to the files inside.
    if fs::metadata(&real)?.mode() & 0o077 != 0 {
        fs::set_permissions(&real, Permissions::from_mode(0o700))?;
    }
    Ok(real)
}

struct Access {
    owner: u32,
    group: u32,
    mode: u32,
}

impl Access {
    /// Why these permissions are unsafe, if they are. Whoever can write to a parent folder can replace the folder,
    /// unless the parent is sticky.
    fn flaw(&self, user: u32, is_above: bool) -> Option<&'static str> {
        // Many systems give each user a private group with the same ID, and a umask that lets that group write.
        let others_write = if self.group == user { 0o002 } else { 0o022 };
        if self.owner != user && !(is_above && self.owner == ROOT) {
            Some("belongs to another user")
        } else if self.mode & others_write != 0 && !(is_above && self.mode & STICKY != 0) {
            Some("can be written by other users")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_user_and_root_may_have_a_say() {
        for (owner, group, mode, is_above, is_sound) in [
            (1000, 100, 0o755, false, true),
            (1000, 1000, 0o775, true, true),
            (1000, 100, 0o775, true, false),
            (1001, 100, 0o700, false, false),
            (1001, 100, 0o755, true, false),
            (ROOT, 0, 0o755, true, true),
            (ROOT, 0, 0o755, false, false),
            (ROOT, 0, 0o1777, true, true),
            (1000, 1000, 0o1777, false, false),
        ] {
            let flaw = Access { owner, group, mode }.flaw(1000, is_above);
            assert_eq!(flaw.is_none(), is_sound, "{owner}:{group} {mode:o}, above: {is_above}");
        }
    }

    #[test]
    fn a_link_does_not_hide_an_open_folder() {
        let root = tempfile::tempdir().unwrap();
        let (open, link) = (root.path().join("open"), root.path().join("link"));
        let inner = folder(&open.join("inner")).unwrap();
        std::os::unix::fs::symlink(&inner, &link).unwrap();
        assert_eq!(folder(&link).unwrap(), inner);
        fs::set_permissions(&open, Permissions::from_mode(0o777)).unwrap();
        assert!(folder(&link).unwrap_err().to_string().ends_with("open can be written by other users"));
    }
}
