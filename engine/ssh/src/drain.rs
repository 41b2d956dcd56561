//! Says what keeps a drain from ending. kubectl names no budget, so they are matched here.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

const NAMED_PODS: usize = 10;

type Labels = BTreeMap<String, String>;

/// The fields of this and of [`Budget`] are in the order of `scripts/tasks/drain.sh`.
#[derive(Deserialize)]
pub struct Pod {
    namespace: String,
    name: String,
    owner_kinds: String,
    deleted_at: String,
    labels: Vec<Labels>,
}

#[derive(Deserialize)]
pub struct Budget {
    namespace: String,
    name: String,
    /// With none it selects no pod, and with an empty one all.
    selector: Vec<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: Engine,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum Engine {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// `None` if no pod is in the way.
pub fn obstacles(pods: &[Pod], budgets: &[Budget]) -> Option<String> {
    // A static pod's owner is its Node.
    let stays = |pod: &&Pod| pod.owner_kinds.split(' ').any(|kind| matches!(kind, "DaemonSet" | "Node"));
    let describe = |pod: &Pod| {
        let budgets = budgets.iter().filter(|budget| budget.covers(pod)).map(|budget| &budget.name).join(", ");
        let (rank, note) = match (pod.deleted_at.is_empty(), budgets.is_empty()) {
            (true, false) => (0, format!(" (PodDisruptionBudget {budgets})")),
            (true, true) => (1, String::new()),
            (false, _) => (2, " (terminating)".to_owned()),
        };
        (rank, format!("{}/{}{note}", pod.namespace, pod.name))
    };
    let all = pods.iter().filter(|pod| !stays(pod)).map(describe).sorted().collect_vec();
    let named = all.iter().take(NAMED_PODS).map(|(_, text)| text).join(", ");
    match all.len() {
        0 => None,
        1..=NAMED_PODS => Some(format!("pods to leave: {named}")),
        count => Some(format!("pods to leave: {named} and {} more", count - NAMED_PODS)),
    }
}

impl Budget {
    fn covers(&self, pod: &Pod) -> bool {
        let label = |key: &String| pod.labels.first().and_then(|labels| labels.get(key));
        let holds = |Requirement { key, operator, values }: &Requirement| match operator {
            Engine::In => label(key).is_some_and(|value| values.contains(value)),
            Engine::NotIn => label(key).is_none_or(|value| !values.contains(value)),
            Engine::Exists => label(key).is_some(),
            Engine::DoesNotExist => label(key).is_none(),
        };
        self.namespace == pod.namespace
            && self.selector.iter().any(|selector| {
                selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
                    && selector.match_expressions.iter().all(holds)
            })
    }
}
