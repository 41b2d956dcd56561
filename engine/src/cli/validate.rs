//! `rke2w validate`

use super::project::Project;
use super::{Common, terminal, view};
use crate::plan::Scope;
use crate::problem::Findings;

pub fn run(common: &Common) -> Result<(), Findings> {
    let plan = Project::load(&common.source)?.plan_offline(Scope::Cluster)?;
    if common.json {
        return Ok(terminal::print_json(&view::json::valid(&plan))?);
    }
    terminal::warn(plan.warnings.clone());
    Ok(terminal::print(&format!(
        "{} is valid: {}.\n",
        common.source.file().display(),
        view::plan::census(&plan.blueprint)
    ))?)
}
