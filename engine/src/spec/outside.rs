//! The files and variables that a cluster's file refers to.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::reader::{Field, Read};
use super::yaml::Value;
use crate::problem::Problem;
use crate::secret::Secret;

const MAX_SECRET_BYTES: u64 = 64 << 10;

/// The user's computer.
pub trait Outside {
    /// Fails past `limit` bytes, and on what is not UTF-8.
    fn read(&self, path: &Path, limit: u64) -> io::Result<String>;
    /// What stands directly in `folder`, in any order. `None` means that it is not a folder.
    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>>;
    fn variable(&self, name: &str) -> Option<String>;
    fn home(&self) -> Option<PathBuf>;
}

/// A file's text, the same whichever system's editor saved it.
pub fn read_text(outside: &dyn Outside, path: &Path, limit: u64) -> Read<String> {
    let text = outside.read(path, limit).map_err(|error| unreadable(path, &error))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot read {}: {error}", path.display()))
        .hint("check the path; a relative one starts at the folder of the cluster's file")
}

/// The outside, as seen from the folder of the cluster's file.
pub struct Files<'a> {
    pub outside: &'a dyn Outside,
    folder: &'a Path,
}

impl<'a> Files<'a> {
    pub fn beside(file: &'a Path, outside: &'a dyn Outside) -> Self {
        Self { outside, folder: file.parent().unwrap_or(Path::new("")) }
    }

    pub fn resolve(&self, written: &Path) -> Read<PathBuf> {
        let Ok(rest) = written.strip_prefix("~") else { return Ok(self.folder.join(tidy(written))) };
        let home = self.outside.home().ok_or_else(|| {
            Problem::new("there is no home folder for `~` to stand for").hint("set HOME, or write the path in full")
        })?;
        Ok(home.join(rest))
    }
}

/// One spelling for `./a/`, `a/.` and `a`.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// A secret, or where to find it once it is needed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    Literal(Secret),
    Env(String),
    File(PathBuf),
}

impl SecretSource {
    pub fn read(&self, outside: &dyn Outside) -> Result<Secret, Problem> {
        let (text, lack, hint) = match self {
            Self::Literal(secret) => return Ok(secret.clone()),
            Self::Env(name) => (
                outside.variable(name).unwrap_or_default(),
                format!("the variable {name} is empty or not set"),
                "export it with the secret as its value",
            ),
            Self::File(path) => (
                read_text(outside, path, MAX_SECRET_BYTES)?,
                format!("{} is empty", path.display()),
                "put the secret in it, and nothing else",
            ),
        };
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(Problem::new(lack).hint(hint)),
            secret => Ok(Secret::new(secret)),
        }
    }

    pub(super) fn from_field(field: &Field, files: &Files) -> Read<Self> {
        let Value::Map(entries) = &field.node.value else {
            return Ok(Self::Literal(Secret::new(field.private_text()?.trim_end_matches('\n'))));
        };
        let sources = field.table(|table| {
            let env = table.optional("env", variable_name).map(Self::Env);
            let file = table.optional("file", |field| files.resolve(field.text()?.as_ref())).map(Self::File);
            env.or(file)
        })?;
        sources.filter(|_| entries.len() == 1).ok_or_else(|| {
            Problem::new("expected one source for the secret").hint("write `{ env: NAME }` or `{ file: PATH }`")
        })
    }
}

/// A bad name is not quoted, as it may be the secret itself.
fn variable_name(field: &Field) -> Read<String> {
    let name = field.private_text()?;
    if name.starts_with(|c: char| c.is_ascii_digit()) || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err(Problem::new("this is not a variable's name").hint("write the name alone, with no `$`"));
    }
    Ok(name.to_owned())
}
