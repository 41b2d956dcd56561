//! The user's files as they are really saved, and the user's secrets.

pub mod leaks;
mod saved;
