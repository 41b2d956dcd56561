//! The `age` key that a new state is encrypted to: one for each user, kept apart from the states.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use age::secrecy::ExposeSecret;
use age::x25519::Identity;
use rke2w_core::problem::Problem;
use rke2w_system::private_file::private_file_beside;
use rke2w_system::{folders, text_file};

pub fn default_path() -> Option<PathBuf> {
    Some(folders::config()?.join("rke2w").join("state-key.txt"))
}

/// Reads a key file as `age-keygen` writes it. `None` means that there is no such file.
pub fn read(path: &Path) -> Result<Option<Identity>, Problem> {
    let text = match text_file::read(path, text_file::LARGEST_KEY) {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Problem::new(error).during(format!("cannot read {}", path.display()))),
    };
    parse(&text, path.display()).map(Some)
}

pub fn parse(text: &str, source: impl Display) -> Result<Identity, Problem> {
    text.split_whitespace().find_map(|word| word.parse().ok()).ok_or_else(|| {
        Problem::new(format!("{source} holds no age key"))
            .hint("restore it from your copy: it has a line that starts with AGE-SECRET-KEY-")
    })
}

#[expect(deprecated, reason = "age refuses to mix a post-quantum recipient with a team's SSH or X25519 keys")]
pub fn generate() -> Identity {
    Identity::generate()
}

/// Creates the key, or reads it if another run has just created it. Overwriting a key would lose every state that is
/// encrypted to it.
pub fn create(path: &Path) -> Result<Identity, Problem> {
    let key = generate();
    let write = || {
        let mut file = private_file_beside(path)?;
        writeln!(file, "# public key: {}\n{}", key.to_public(), key.to_string().expose_secret())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path).map_err(|error| error.error)
    };
    match write() {
        Ok(_) => Ok(key),
        Err(error) => read(path)?.ok_or_else(|| Problem::new(error).during(format!("cannot write {}", path.display()))),
    }
}
