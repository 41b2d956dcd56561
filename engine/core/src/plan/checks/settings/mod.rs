//! Settings that cannot work beside what rke2w itself gives the cluster, or on its cloud. Taking such a setting back
//! can replace nodes or delete objects, so a cluster that already has it gets a warning in place of the refusal.

mod objects;
mod pod_network;
#[cfg(test)]
mod tests;
mod written_files;

use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::render::Renderer;

pub(crate) fn check(context: &PlanContext, renderer: &Renderer, findings: &mut Findings) -> Result<(), Problem> {
    if context.options.leaves_edits || context.is_forecast {
        return Ok(());
    }
    pod_network::check(context, findings);
    written_files::check(context, renderer, findings)?;
    objects::check(context, renderer, findings)
}
