//! Opens the way in for `--allow-from` before a run looks at the nodes, and closes it afterwards.

use super::progress::Note;
use super::resources::Resources;
use super::{Operator, observe};
use crate::blueprint::Topology;
use crate::cloud::{Kind, Resource, Spec};
use crate::plan::visitors;
use crate::problem::{Findings, Problem};
use crate::state::State;

impl Operator {
    /// The rules go however `work` ends.
    pub async fn with_visitors<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Findings>,
    ) -> Result<T, Findings> {
        if self.intent.visitors.is_empty() {
            return work(self).await;
        }
        let set_door = async |operator: &Self, is_open| match operator.load_state()? {
            Some(state) => operator.set_visitors_door(&state, is_open).await,
            // The plan of a new cluster has the rules.
            None => Ok(()),
        };
        set_door(self, true).await?;
        let result = work(self).await;
        let Err(problem) = set_door(self, false).await else { return result };
        let mut findings = result.err().unwrap_or_default();
        findings.error(problem.during("SSH is still open to --allow-from").hint("the next `rke2w apply` closes it"));
        Err(findings)
    }

    pub(super) async fn set_visitors_door(&self, state: &State, is_open: bool) -> Result<(), Problem> {
        let rules = visitors::rules(&self.cluster, &self.intent.visitors);
        if rules.is_empty() {
            return Ok(());
        }
        let topology = Topology::of(&self.cluster, state.pins.front, state.pins.public_machines);
        let doors = visitors::doors(&topology.way_in, state.pins.security_groups)?;
        let target = |current: &Resource| {
            let mut spec = current.spec.clone();
            if let Spec::RuleSet(set) = &mut spec {
                set.rules.retain(|rule| !rules.contains(rule));
                set.rules.extend(rules.iter().filter(|_| is_open).cloned());
            }
            spec
        };
        let resources = Resources::new(&*self.cloud, state.owner.clone(), self.cluster.timeouts.cloud);
        let sets =
            observe::read(self, "the cluster's rules", async || self.cloud.list(&state.owner, Kind::RuleSet).await);
        for set in sets.await?.iter().filter(|set| doors.contains(&set.key()) && target(set) != set.spec) {
            resources.update(set, target, Note::SILENT).await?;
        }
        Ok(())
    }
}
