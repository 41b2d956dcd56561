//! `--allow-from`: opens SSH to further addresses before a run looks at the nodes, and closes it afterwards.

use ipnet::IpNet;
use rke2w_core::blueprint::Topology;
use rke2w_core::cloud::{Kind, Resource, Spec};
use rke2w_core::plan::allow_from;
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::state::State;

use crate::progress::StepProgress;
use crate::resources::Resources;
use crate::{Engine, observe};

/// Does `work` with SSH open to those addresses. The rules are removed afterwards, even if `work` fails.
pub(crate) async fn during<T>(engine: &Engine, work: impl Future<Output = Result<T, Findings>>) -> Result<T, Findings> {
    let work = Box::pin(work);
    if engine.options.allow_from.is_empty() {
        return work.await;
    }
    // The plan of a new cluster creates the rules itself.
    let route = engine.without_edits()?;
    let mut were_there = Vec::new();
    if let Some(state) = engine.load_state()? {
        were_there = set_open(&route, &state, &engine.options.allow_from, true).await?;
    }
    let result = work.await;
    let close = async {
        let Some(state) = engine.load_state()? else { return Ok(()) };
        // A range that the settings have too outlasts the run, unless it is only an edit that nothing has applied.
        let (applied, written) = (state.last_applied(), &engine.cluster);
        let stays = |range: &IpNet| {
            applied.as_ref().is_some_and(|it| allow_from::is_written(&it.cluster, range))
                || (were_there.contains(range) && allow_from::is_written(written, range))
        };
        let ranges: Vec<_> = engine.options.allow_from.iter().copied().filter(|range| !stays(range)).collect();
        set_open(&engine.without_edits()?, &state, &ranges, false).await.map(drop)
    };
    let Err(problem) = close.await else { return result };
    let mut findings = result.err().unwrap_or_default();
    findings.error(problem.during("SSH is still open to --allow-from").hint("the next `rke2w apply` closes it"));
    Err(findings)
}

/// Adds or removes the rules for these ranges. Returns the ranges that had their rules already.
pub(crate) async fn set_open(
    engine: &Engine,
    state: &State,
    ranges: &[IpNet],
    is_open: bool,
) -> Result<Vec<IpNet>, Problem> {
    let rules = allow_from::rules(ranges);
    if ranges.iter().all(|range| allow_from::is_written(&engine.cluster, range) && !state.pins.security_groups) {
        return Ok(Vec::new());
    }
    let topology = Topology::pinned(&engine.cluster, &state.pins);
    let rule_sets = allow_from::rule_sets(&topology.ssh_route, state.pins.security_groups)?;
    let target = |current: &Resource| {
        let mut spec = current.spec.clone();
        if let Spec::RuleSet(set) = &mut spec {
            set.rules.retain(|rule| !rules.contains(rule));
            set.rules.extend(rules.iter().filter(|_| is_open).cloned());
        }
        spec
    };
    let resources = Resources::new(&*engine.cloud, state.owner.clone(), engine.cluster.timeouts.cloud);
    let sets =
        observe::read(engine, "the cluster's rules", async || engine.cloud.list(&state.owner, Kind::RuleSet).await);
    let sets: Vec<_> = sets.await?.into_iter().filter(|set| rule_sets.contains(&set.key())).collect();
    for set in sets.iter().filter(|set| target(set) != set.spec) {
        resources.update(set, target, StepProgress::SILENT).await?;
    }
    let was_there =
        |rule: &_| sets.iter().all(|set| matches!(&set.spec, Spec::RuleSet(set) if set.rules.contains(rule)));
    Ok(ranges.iter().zip(&rules).filter(|(_, rule)| was_there(rule)).map(|(range, _)| *range).collect())
}
