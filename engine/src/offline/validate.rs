//! `rke2w validate`

use rke2w_core::plan::Scope;
use rke2w_core::problem::Findings;

use crate::project::Project;
use crate::{Common, terminal, view};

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
