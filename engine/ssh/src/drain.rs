//! Explains what blocks a drain. kubectl does not name the PodDisruptionBudgets, so they are matched to pods here.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

const NAMED_PODS: usize = 10;

type Labels = BTreeMap<String, String>;

/// The fields of `Pod` and [`Budget`] are in the order in which `scripts/tasks/drain.sh` prints them.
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
    /// A budget with no selector selects no pod, and one with an empty selector selects all pods.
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
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Lists the pods that still block the drain, or returns `None` if there are none.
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
            Operator::In => label(key).is_some_and(|value| values.contains(value)),
            Operator::NotIn => label(key).is_none_or(|value| !values.contains(value)),
            Operator::Exists => label(key).is_some(),
            Operator::DoesNotExist => label(key).is_none(),
        };
        self.namespace == pod.namespace
            && self.selector.iter().any(|selector| {
                selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
                    && selector.match_expressions.iter().all(holds)
            })
    }
}
