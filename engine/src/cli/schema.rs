//! `rke2w schema`

use super::terminal;
use crate::problem::Findings;
use crate::spec;

pub fn run() -> Result<(), Findings> {
    Ok(terminal::print_json(&spec::json_schema())?)
}
