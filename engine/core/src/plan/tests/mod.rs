//! The planner's decisions, each from one observation of a cluster. `rke2w-runtime` tests whole lifecycles.

mod apply;
mod operations;
pub(super) mod running_cluster;

use itertools::Itertools;

use self::running_cluster::RunningCluster;
use super::{Impact, Plan, PlanOptions};

/// Three servers and these pools of agents.
fn file(agents: &str) -> String {
    format!(
        "name: demo
access: {{ ssh: [198.51.100.0/24] }}
etcd_snapshots: {{ object_store: false }}
servers: [{{ name: server, count: 3, flavor: small, rke2_volume: {{ size: 20 }} }}]
agents: [{agents}]
"
    )
}

const WEB: &str = "{ name: web, count: 2, flavor: small }";

fn steps(plan: &Plan) -> Vec<String> {
    plan.steps.iter().map(|step| step.action.to_string()).collect()
}

/// The steps that start with one of these words, in order.
fn steps_with(plan: &Plan, words: &[&str]) -> Vec<String> {
    steps(plan).into_iter().filter(|step| words.iter().any(|word| step.starts_with(word))).collect()
}

fn impacts(plan: &Plan) -> Vec<(&str, Impact)> {
    plan.effects.nodes.iter().map(|effect| (effect.node.as_str(), effect.impact)).collect_vec()
}
