//! What a request does, over all of its plans, as data. The terminal, Markdown, JSON, the digest and the checker all
//! read this one list.

mod data;
mod nodes;
mod outages;
mod resources;

use std::collections::BTreeSet;

use itertools::Itertools;

pub use self::data::{DataLoss, lost_local_volumes};
pub use self::nodes::{Impact, NodeEffect};
pub use self::resources::ResourceEffect;
use super::cost::Money;
use super::{Action, PlanContext, Steps};
use crate::blueprint::keys;
use crate::cloud::Key;
use crate::diff::FieldChange;
use crate::kubernetes::{ObjectId, UnmanagedPod};
use crate::manifests::Preview;
use crate::node::NodeName;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Effects {
    /// The edits of `cluster.yaml` since the last `apply`.
    pub settings: Vec<FieldChange>,
    /// The nodes that join the cluster for the first time.
    pub new_nodes: Vec<NodeName>,
    pub nodes: Vec<NodeEffect>,
    pub resources: Vec<ResourceEffect>,
    pub objects: Vec<ObjectEffect>,
    pub data: Vec<DataLoss>,
    /// The nodes whose pods are evicted.
    pub drained: BTreeSet<NodeName>,
    /// The running pods that a drain deletes for good.
    pub unmanaged_pods: Vec<UnmanagedPod>,
    /// What is unavailable for a while.
    pub outages: Vec<String>,
    /// The monthly cost of the settings that were last applied, if the state has them.
    pub cost_before: Option<Money>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Create,
    Update,
    Delete,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectEffect {
    pub change: Change,
    pub id: ObjectId,
    /// The manifest that has the object, or last had it.
    pub file: String,
    /// For an update, the fields that change. None if the API cannot tell before the run.
    pub fields: Option<Vec<FieldChange>>,
}

impl Effects {
    pub(crate) fn of(context: &PlanContext, steps: &Steps) -> Self {
        let is_new = |node| !context.joined.contains(node) || !context.is_bootstrapped();
        let joining = steps.iter().filter_map(|step| match &step.action {
            Action::Bootstrap(node) | Action::Join(node) if is_new(node) => Some(node.clone()),
            _ => None,
        });
        let drained: BTreeSet<_> = steps.drained().cloned().collect();
        let pods = context.seen.workloads.iter().flat_map(|workloads| &workloads.unmanaged_pods);
        let objects = objects(context, steps);
        Self {
            new_nodes: joining.collect(),
            nodes: nodes::of(context, steps),
            resources: resources::of(context, steps),
            data: data::of(context, steps, &objects),
            objects,
            unmanaged_pods: pods.filter(|pod| drained.contains(&pod.node)).cloned().collect(),
            drained,
            outages: outages::of(context, steps),
            ..Self::default()
        }
    }

    /// Adds the effects of a later plan. That plan was made before the earlier ones have run, so it repeats their
    /// replacements, which do not count twice.
    pub(crate) fn add_later(&mut self, mut later: Self) {
        let replaced = self.nodes.iter().filter(|it| it.impact >= Impact::Replace).map(|it| it.node.clone());
        let replaced: BTreeSet<_> = replaced.collect();
        let is_removed = |node: &str| later.nodes.iter().any(|it| it.node == node && it.impact == Impact::Remove);
        let is_repeated = |node: &str| replaced.contains(node) && !is_removed(node);
        let is_shown =
            |new: &ResourceEffect| self.resources.iter().any(|it| (&it.key, it.change) == (&new.key, new.change));
        later.resources.retain(|it| {
            !is_shown(it) && (keys::is_data_volume(&it.key) || !keys::machine_of(&it.key).is_some_and(is_repeated))
        });

        for effect in later.nodes {
            match self.nodes.iter_mut().find(|earlier| earlier.node == effect.node) {
                None => self.nodes.push(effect),
                Some(earlier) if effect.impact > earlier.impact => *earlier = effect,
                Some(earlier) if effect.impact == Impact::Restart && earlier.impact == effect.impact => {
                    let causes = earlier.cause.split(", ").chain(effect.cause.split(", "));
                    earlier.cause = causes.unique().join(", ");
                }
                Some(_) => {}
            }
        }
        self.nodes.sort_by(|a, b| a.node.cmp(&b.node));
        self.resources.extend(later.resources);
        self.drained.extend(later.drained);
        add_new(&mut self.new_nodes, later.new_nodes);
        add_new(&mut self.objects, later.objects);
        add_new(&mut self.data, later.data);
        add_new(&mut self.unmanaged_pods, later.unmanaged_pods);
        add_new(&mut self.outages, later.outages);
    }

    pub fn deleted(&self) -> impl Iterator<Item = &Key> {
        self.resources.iter().filter(|it| it.change == Change::Delete).map(|it| &it.key)
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, mut more: Vec<T>) {
    more.retain(|item| !all.contains(item));
    all.extend(more);
}

fn objects(context: &PlanContext, steps: &Steps) -> Vec<ObjectEffect> {
    if !steps.iter().any(|step| matches!(step.action, Action::ApplyObjects(_) | Action::DeleteObjects(_))) {
        return Vec::new();
    }
    let observed = context.seen.objects.as_ref();
    let recorded: BTreeSet<_> =
        context.state.iter().flat_map(|state| &state.objects).map(|it| &it.reference.id).collect();
    let applied = context.objects.outdated(context).into_iter().map(|object| {
        let id = object.id();
        let exists =
            observed.map_or(recorded.contains(id), |it| it.live.get(id).is_some_and(|live| !live.is_terminating));
        let fields = match observed.and_then(|it| it.previews.get(id)) {
            Some(Preview::Changes(fields)) if exists => Some(fields.clone()),
            _ => None,
        };
        let change = if exists { Change::Update } else { Change::Create };
        ObjectEffect { change, id: id.clone(), file: object.file.clone(), fields }
    });
    let deleted = context.objects.unwanted.iter().map(|(reference, file)| ObjectEffect {
        change: Change::Delete,
        id: reference.id.clone(),
        file: file.clone(),
        fields: None,
    });
    let mut all: Vec<_> = applied.chain(deleted).collect();
    all.sort_by(|a, b| a.file.cmp(&b.file));
    all
}
