//! `--allow-from`: opens SSH to further addresses before a run looks at the nodes, and closes it afterwards.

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
    if engine.options.allow_from.is_empty() {
        return work.await;
    }
    let set_rules = async |is_open| match engine.load_state()? {
        Some(state) => set_open(engine, &state, is_open).await,
        // The plan of a new cluster creates the rules itself.
        None => Ok(()),
    };
    set_rules(true).await?;
    let result = work.await;
    let Err(problem) = set_rules(false).await else { return result };
    let mut findings = result.err().unwrap_or_default();
    findings.error(problem.during("SSH is still open to --allow-from").hint("the next `rke2w apply` closes it"));
    Err(findings)
}

pub(crate) async fn set_open(engine: &Engine, state: &State, is_open: bool) -> Result<(), Problem> {
    let rules = allow_from::rules(&engine.cluster, &engine.options.allow_from);
    if rules.is_empty() {
        return Ok(());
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
    for set in sets.await?.iter().filter(|set| rule_sets.contains(&set.key()) && target(set) != set.spec) {
        resources.update(set, target, StepProgress::SILENT).await?;
    }
    Ok(())
}
