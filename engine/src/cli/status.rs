//! `rke2w status`

use std::process::ExitCode;

use super::project::Project;
use super::{Common, snapshot, terminal, view};
use crate::problem::Findings;

/// 1 says that rke2w could not look, and 2 is `plan`'s.
const BROKEN: u8 = 3;

pub async fn run(common: &Common) -> Result<ExitCode, Findings> {
    let (operator, live) = snapshot::look_up(&Project::load_file_only(&common.source)?).await?;
    let checkup = operator.check_up(&live).await?;
    let findings = checkup.judge();
    match common.json {
        true => terminal::print_json(&view::status::json(&live, &checkup, &findings))?,
        false => terminal::print(&view::status::text(&live, &checkup, &findings))?,
    }
    Ok(if findings.errors.is_empty() { ExitCode::SUCCESS } else { BROKEN.into() })
}
