//! Reasons to refuse a plan, or to warn of it, that no single step shows.

pub(super) mod certificates;
pub(super) mod lockout;
pub(super) mod new_machines;
pub(super) mod quota;
pub mod staleness;
pub(super) mod storage;
pub(super) mod versions;
