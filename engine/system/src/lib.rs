//! Access to the computer that rke2w runs on, for every crate with I/O: files, folders, random numbers and HTTP.

mod environment;
pub mod folders;
pub mod gitignore;
pub mod http;
pub mod private_file;
mod random;
pub mod text_file;
pub mod tls;

pub use self::environment::SystemEnvironment;
pub use self::random::SystemRandom;
