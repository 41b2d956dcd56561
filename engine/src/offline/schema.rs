//! `rke2w schema`

use rke2w_core::problem::Findings;
use rke2w_core::spec;

use crate::terminal;

pub fn run() -> Result<(), Findings> {
    Ok(terminal::print_json(&spec::json_schema())?)
}
