//! What a run does when a node, a request or the run itself fails.

pub mod boot;
pub mod half_done_operations;
pub mod killed_runs;
pub mod node_timeouts;
pub mod stale_state;
