//! The user's own SSH keys, as keys of a state.
#![expect(deprecated, reason = "age marks SSH keys as not post-quantum, but they are the keys that users have")]

use std::io;
use std::path::{Path, PathBuf};

use age::{Recipient as _, ssh};
use age_core::format::{FileKey, Stanza};
use rke2w_core::state::Recipient;
use rke2w_system::text_file;

use crate::user_at_host;

/// The private keys in `~/.ssh` that `age` can use, in order of preference.
const USUAL: [&str; 2] = ["id_ed25519", "id_rsa"];

pub(crate) fn usual_paths(home: &Path) -> Vec<PathBuf> {
    USUAL.iter().map(|name| home.join(".ssh").join(name)).collect()
}

pub(crate) fn read(path: &Path) -> io::Result<ssh::Identity> {
    text_file::read(path, text_file::LARGEST_KEY).and_then(|text| ssh::Identity::from_buffer(text.as_bytes(), None))
}

/// The public half comes from the private key's own file, which needs no passphrase for it. A `.pub` file beside it
/// could be that of a key which is lost, or is somebody else's.
fn public_half(path: &Path) -> Option<ssh::Recipient> {
    read(path).ok()?.try_into().ok()
}

pub(crate) fn recipient(path: &Path) -> Option<Recipient> {
    Some(Recipient {
        key: public_half(path)?.to_string(),
        name: format!("SSH key of {}", user_at_host()),
        locked_key: None,
    })
}

/// Whether a file's header names this key, so that no passphrase is asked for in vain. The first argument of a stanza
/// for an SSH key is a hash of that key.
pub(crate) fn is_named_in(path: &Path, header: &[Stanza]) -> bool {
    let sample = public_half(path).and_then(|key| key.wrap_file_key(&FileKey::new(Box::default())).ok());
    let mut own = sample.iter().flat_map(|(stanzas, _)| stanzas);
    own.any(|own| header.iter().any(|it| it.tag == own.tag && it.args.first() == own.args.first()))
}
