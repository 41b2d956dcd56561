//! The user's own folders, for files that belong to no cluster. The XDG variables apply on every system, so that a
//! script or a CI job can move these folders on macOS too.

use std::path::PathBuf;

pub fn config() -> Option<PathBuf> {
    chosen("XDG_CONFIG_HOME").or_else(dirs::config_dir)
}

pub fn data() -> Option<PathBuf> {
    chosen("XDG_DATA_HOME").or_else(dirs::data_dir)
}

pub fn cache() -> Option<PathBuf> {
    chosen("XDG_CACHE_HOME").or_else(dirs::cache_dir)
}

fn chosen(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
