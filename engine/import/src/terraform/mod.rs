//! As much of Terraform as it takes to learn what a root passes to its modules.
//!
//! `hcl-rs` parses. Its evaluator is not used, as that stops at the first value that only a cloud
//! knows, and sets no bound on its work.

mod eval;
mod files;
mod functions;
mod root;
mod secrecy;
mod strings;
mod syntax;
mod template;
mod types;
mod value;

pub use self::eval::{Evaluator, Instance};
pub use self::root::{Block, Root};
pub use self::secrecy::{Secrecy, is_secrets_name};
pub use self::value::{Document, Gap, Map, Value};
