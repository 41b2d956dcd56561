//! `rke2w status`

use std::process::ExitCode;

use rke2w_core::problem::Findings;
use rke2w_runtime::health;

use crate::project::Project;
use crate::{Common, terminal, view};

/// The exit code for a broken cluster. 1 means that rke2w could not check, and 2 is taken by `plan`.
const BROKEN: u8 = 3;

pub async fn run(common: &Common) -> Result<ExitCode, Findings> {
    let (engine, live) = Project::load_file_only(&common.source)?.look_up().await?;
    let health = health::check(&engine, &live).await?;
    let findings = health.diagnose();
    match common.json {
        true => terminal::print_json(&view::status::json(&live, &health, &findings))?,
        false => terminal::print(&view::status::text(&live, &health, &findings))?,
    }
    Ok(if findings.errors.is_empty() { ExitCode::SUCCESS } else { BROKEN.into() })
}
