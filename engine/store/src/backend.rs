//! A place for a few small files, and the names that one cluster has there.

use rke2w_core::problem::Problem;

/// A name may have a `/` in it. A write is atomic, and durable once it returns.
pub(crate) trait Backend: Send + Sync {
    /// `None` means that it is certainly not there.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem>;
    fn write(&self, name: &str, contents: &[u8]) -> Result<(), Problem>;
    /// What is not there is no error.
    fn remove(&self, name: &str) -> Result<(), Problem>;
    /// The last part of each name right inside a folder.
    fn list(&self, folder: &str) -> Result<Vec<String>, Problem>;
    /// For a message.
    fn locate(&self, name: &str) -> String;
    /// Tells this shelf from others, to a reader on any computer.
    fn address(&self) -> String;
}

pub(crate) const SEALED: &str = ".age";

#[derive(Clone)]
pub(crate) struct Names {
    pub state: String,
    pub previous: String,
    /// A state that did not open, and was replaced.
    pub unreadable: String,
    pub retired_folder: String,
    pub signpost: String,
    pub lock: String,
}

impl Names {
    pub fn of(cluster: &str) -> Self {
        Self {
            state: format!("{cluster}{SEALED}"),
            previous: format!("{cluster}{SEALED}.previous"),
            unreadable: format!("{cluster}{SEALED}.unreadable"),
            retired_folder: format!("{cluster}.destroyed"),
            signpost: format!("{cluster}.moved"),
            lock: format!("{cluster}.lock"),
        }
    }

    pub fn retired(&self, cluster_id: &str) -> String {
        format!("{}/{cluster_id}{SEALED}", self.retired_folder)
    }

    pub fn all_retired(&self, backend: &dyn Backend) -> Result<Vec<String>, Problem> {
        let mut files = backend.list(&self.retired_folder)?;
        files.sort();
        Ok(files.iter().filter_map(|file| file.strip_suffix(SEALED)).map(|id| self.retired(id)).collect())
    }
}
