//! What the tests of several crates share. Nothing that is installed depends on it.

#![expect(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

pub mod doubles;
pub mod forge;
pub mod json;
mod samples;
mod sampling;
pub mod sim;

pub use self::samples::{literal_secrets, sample_cluster, sample_cluster_with, sample_state};
pub use self::sampling::full_or_sampled;
