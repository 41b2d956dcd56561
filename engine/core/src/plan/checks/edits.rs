//! A new machine in a run that must leave the edits of `cluster.yaml` alone, when the state has no applied settings to
//! build it with. That is so until the first `apply` after release 0.1.0, and after a recovery from the servers.

use itertools::Itertools;

use crate::cloud::Kind;
use crate::plan::nodes::difference::{self, Demands};
use crate::plan::nodes::existing;
use crate::plan::{PlanContext, Steps};
use crate::problem::{Findings, Problem};
use crate::render::{Renderer, TakesEffect};

/// `of_file` is what is wrong with `cluster.yaml`, which matters only if a machine is built from it.
pub(crate) fn check(
    context: &PlanContext,
    renderer: &Renderer,
    steps: &Steps,
    of_file: Vec<Problem>,
    findings: &mut Findings,
) -> Result<(), Problem> {
    let Some(state) = context.state else { return Ok(()) };
    let target = context.options.replace.as_ref().and_then(|name| state.nodes.get_key_value(name));
    if let Some((name, _)) = target.filter(|(_, record)| !existing::has_pool(context.blueprint, record)) {
        let problem = Problem::new(format!("the cluster's file has no pool with room for {name}"));
        findings.error(problem.hint("put its pool back, or remove the node with `rke2w apply`"));
    }
    let builds = !context.node_changes.rebuilds.is_empty() || steps.created().any(|(key, _)| key.kind == Kind::Machine);
    if !builds || state.last_applied().is_some() {
        return Ok(());
    }
    of_file.into_iter().for_each(|problem| findings.error(problem));
    let Some((name, record)) = target else {
        let problem = Problem::new("the state has no record of the applied settings, so new machines get the file's");
        findings.warn(problem.hint("their flavor, image and version stay; the next `rke2w apply` records the rest"));
        return Ok(());
    };

    let pool = context.blueprint.nodes.iter().filter(|node| node.id.pool == record.id.pool).collect_vec();
    let demands = Demands { options: &Default::default(), keeps_nodes: false };
    let mut edits = Vec::from_iter(pool.first().and_then(|node| difference::reason_to_replace(node, record, demands)));
    if let Some((node, facts)) = pool.iter().find_map(|node| Some((*node, context.seen.facts(&node.name)?))) {
        let node = crate::blueprint::Node { keeps_settings: false, ..node.clone() };
        let files = renderer.changes(&node, facts)?.with_placeholders().files;
        let is_edit = |it: &&crate::render::ManagedFile| it.effect == TakesEffect::Restart && state.operation.is_none();
        edits.extend(files.iter().filter(is_edit).map(|file| file.cause.to_owned()));
    }
    if !edits.is_empty() {
        let edits = edits.iter().unique().join(", ");
        let problem = Problem::new(format!("a new machine for {name} would get edits that are not applied: {edits}"));
        findings.error(problem.hint("run `rke2w apply`, or undo them"));
    }
    Ok(())
}
