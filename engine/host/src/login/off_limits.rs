//! The files and variables that no provider may ask for, even with the user's consent. None of them is a cloud login.

use std::path::{Component, Path};

const FOLDERS: [(&str, &str); 4] =
    [(".ssh", "SSH keys"), (".gnupg", "GnuPG keys"), (".kube", "kubeconfigs"), (".rke2w", "the state")];
const ENDINGS: [(&str, &str); 3] =
    [("state-key.txt", "the state's key"), (".age", "the state"), (".rke2.yaml", "the cluster's kubeconfig")];
/// These markers detect a private key, whatever its file or variable is called.
const CONTENTS: [(&str, &str); 2] = [("AGE-SECRET-KEY-", "an age key"), ("BEGIN OPENSSH PRIVATE KEY", "an SSH key")];
const VARIABLES: [&str; 3] = ["RKE2W_", "SSH_", "KUBECONFIG"];

/// Describes the secret that reading this path would expose, if any.
pub fn path(path: &Path) -> Option<&'static str> {
    // Some file systems ignore case.
    let lower = path.to_string_lossy().to_lowercase();
    let path = Path::new(&lower);
    if path.starts_with("/proc") {
        return Some("every variable, and the memory of processes");
    }
    let folder = FOLDERS.iter().find(|(name, _)| path.components().any(|part| part.as_os_str() == *name));
    folder.or(ENDINGS.iter().find(|(ending, _)| lower.ends_with(ending))).map(|(_, what)| *what)
}

/// Why a manifest may not name this path, if it may not. The user reviews the path as written, so it must lead where it
/// seems to.
pub fn declared_path(declared: &Path) -> Option<String> {
    if declared.components().any(|part| part == Component::ParentDir) {
        Some("has `..` in it".into())
    } else if declared.starts_with("/dev") || declared.starts_with("/sys") {
        Some("is not a file".into())
    } else {
        path(declared).map(|what| format!("would give it {what}"))
    }
}

/// Describes the secret that the text of a file or a variable would expose, if any.
pub fn contents(text: &str) -> Option<&'static str> {
    CONTENTS.iter().find(|(mark, _)| text.contains(mark)).map(|(_, what)| *what)
}

/// Why a manifest may not name this variable, or this prefix with a trailing `*`, if it may not.
pub fn variable(pattern: &str) -> Option<&'static str> {
    let prefix = pattern.strip_suffix('*');
    let stem = prefix.unwrap_or(pattern);
    if stem.is_empty() || !stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Some("is neither a variable's name nor a prefix with a trailing *")
    } else if prefix.is_some_and(|prefix| prefix.len() < 3 || !prefix.ends_with('_')) {
        Some("is too wide: a prefix is a whole word, as in SKY_*")
    } else if VARIABLES.iter().any(|reserved| stem.starts_with(reserved)) {
        Some("belongs to rke2w, SSH or kubectl")
    } else {
        None
    }
}
