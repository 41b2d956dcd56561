//! The commands that need no cluster.

pub mod completions;
pub mod flavors;
pub mod import;
pub mod init;
pub mod render;
pub mod schema;
pub mod validate;
