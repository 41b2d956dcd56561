//! The `age` key that states are encrypted to: one for each user, kept apart from the states.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use age::secrecy::ExposeSecret;
use age::x25519::Identity;

use super::file::private_file_beside;
use crate::problem::Problem;

pub fn default_path() -> Result<PathBuf, Problem> {
    let folder = dirs::config_dir().ok_or_else(|| {
        Problem::new("there is no home folder to keep the state's key in").hint("set HOME or XDG_CONFIG_HOME")
    })?;
    Ok(folder.join("rke2w").join("state-key.txt"))
}

/// Reads a key file as `age-keygen` writes it. `None` means that there is no such file.
pub fn read(path: &Path) -> Result<Option<Identity>, Problem> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) => text,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Problem::new(error).during(format!("cannot read {}", path.display()))),
    };
    text.split_whitespace().find_map(|word| word.parse().ok()).map(Some).ok_or_else(|| {
        Problem::new(format!("{} holds no age key", path.display()))
            .hint("restore it from your copy: it has a line that starts with AGE-SECRET-KEY-")
    })
}

/// Makes the key, unless another run has just done so: overwriting one would lose its states.
pub fn create(path: &Path) -> Result<Identity, Problem> {
    #[expect(deprecated, reason = "age refuses to mix a post-quantum recipient with a team's SSH or X25519 keys")]
    let key = Identity::generate();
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
