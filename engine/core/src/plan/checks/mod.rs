//! Errors and warnings about a plan as a whole, which no single step shows.

pub(super) mod certificates;
pub(super) mod edits;
pub(super) mod lockout;
pub(super) mod new_machines;
pub(super) mod protection;
pub(super) mod quota;
pub(super) mod settings;
pub mod staleness;
pub(super) mod storage;
pub(super) mod user_data;
pub(super) mod versions;
