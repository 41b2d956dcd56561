//! The steps that bring the user's objects to what the manifests say.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::resources::CloudPlan;
use super::{Action, PlanContext, PlanOptions, StepId, Steps};
use crate::blueprint::{Blueprint, keys};
use crate::cloud::Inventory;
use crate::kubernetes::{ObjectId, ObjectRef};
use crate::manifests::{self, Object, ObjectRecord, Preview, Surroundings, refusal, takeover};
use crate::node::Task;
use crate::problem::{Findings, Problem};
use crate::state::State;

/// The API refuses to delete these namespaces.
const PERMANENT_NAMESPACES: [&str; 3] = ["default", "kube-public", "kube-system"];

/// How the cluster's objects differ from the manifests.
#[derive(Default)]
pub(crate) struct ObjectChanges {
    pub wanted: Vec<Object>,
    /// The objects to delete, each with the manifest that last had it.
    pub unwanted: Vec<(ObjectRef, String)>,
}

/// Only an `apply` for the whole cluster touches the manifests, and only once no operation is half done.
pub fn reaches_manifests(state: Option<&State>, options: &PlanOptions) -> bool {
    options.is_for_all() && !options.leaves_edits && state.is_none_or(|state| state.operation.is_none())
}

/// The objects of a blueprint's manifests, with the addresses that `inventory` has.
pub fn objects(blueprint: &Blueprint, state: Option<&State>, inventory: &Inventory) -> Result<Vec<Object>, Findings> {
    let surroundings = Surroundings {
        secrets: blueprint.account.as_ref().map(|account| &account.secrets),
        api_address: blueprint.topology.api(state, inventory),
        ingress_address: blueprint.topology.ingress(inventory),
        rke2_version: blueprint.pins.rke2_version,
        digest_key: state.map(|state| &state.node_secret),
    };
    manifests::objects(&blueprint.cluster, &surroundings)
}

impl ObjectChanges {
    pub fn of(context: &PlanContext, inventory: &Inventory, findings: &mut Findings) -> Self {
        if !reaches_manifests(context.state, context.options) {
            return Self::default();
        }
        match objects(context.blueprint, context.state, inventory) {
            Ok(wanted) => Self { unwanted: unwanted(context, &wanted), wanted },
            Err(mistakes) => {
                mistakes.errors.into_iter().for_each(|problem| findings.error(problem));
                Self::default()
            }
        }
    }

    /// The objects to apply. While the API does not answer, the state's inventory stands for the cluster.
    pub fn outdated<'a>(&'a self, context: &PlanContext) -> Vec<&'a Object> {
        let recorded: BTreeMap<_, _> = records(context).map(|it| (&it.reference.id, it.digest.as_ref())).collect();
        let is_current = |object: &&Object| match &context.seen.objects {
            Some(observed) => observed.live.get(object.id()).is_some_and(|live| live.is_current(object)),
            None => recorded.get(object.id()) == Some(&Some(&object.digest)),
        };
        self.wanted.iter().filter(|object| !is_current(object)).collect()
    }

    /// The state's inventory from the plan's first step on. It has every object that the plan may apply or delete.
    pub fn inventory(&self, context: &PlanContext) -> Vec<ObjectRecord> {
        let outdated: BTreeSet<_> = self.outdated(context).into_iter().map(Object::id).collect();
        let wanted = self.wanted.iter().map(|object| object.record(!outdated.contains(object.id())));
        let record = |(reference, file): (ObjectRef, String)| ObjectRecord { reference, file, digest: None };
        wanted.chain(self.unwanted.iter().cloned().map(record)).collect()
    }

    /// Refuses to delete a Namespace or a CRD that objects of the manifests depend on, as they would go with it.
    fn refuse_orphans(&self, findings: &mut Findings) {
        for (ObjectRef { id, .. }, file) in &self.unwanted {
            let depends_on_it = |object: &&Object| match id.name.split_once('.') {
                Some((plural, group)) if id.is_crd() => {
                    let singular = object.id().kind.to_lowercase();
                    object.id().group == group
                        && plural.starts_with(singular.trim_end_matches('y'))
                        && plural.len() <= singular.len() + 2
                }
                _ => id.is_namespace() && object.id().namespace.as_ref() == Some(&id.name),
            };
            if let Some(object) = self.wanted.iter().find(depends_on_it) {
                let problem = object.problem(format!("it would be deleted with the {id}, which {file} no longer has"));
                findings.error(problem.hint(format!("put the {} back, or remove its objects too", id.kind)));
            }
        }
    }
}

fn records<'a>(context: &PlanContext<'a>) -> impl Iterator<Item = &'a ObjectRecord> + use<'a> {
    context.state.into_iter().flat_map(|state| &state.objects)
}

fn unwanted(context: &PlanContext, wanted: &[Object]) -> Vec<(ObjectRef, String)> {
    let wanted: BTreeSet<&ObjectId> = wanted.iter().map(Object::id).collect();
    let recorded: BTreeMap<_, _> = records(context).map(|record| (&record.reference.id, record)).collect();
    let mut unwanted = match &context.seen.objects {
        None => recorded.values().map(|record| (record.reference.clone(), record.file.clone())).collect_vec(),
        Some(observed) => {
            // One object may go by two names: a custom kind that has no namespace can be written with any.
            let wanted_uids: BTreeSet<_> = wanted.iter().filter_map(|id| Some(&observed.live.get(*id)?.uid)).collect();
            let prunable = observed.live.values().filter(|live| live.is_prunable() && !wanted_uids.contains(&live.uid));
            let with_file = prunable.filter_map(|live| {
                let file = recorded.get(&live.reference.id).map(|record| record.file.clone());
                Some((
                    live.reference.clone(),
                    file.or(live.addon.as_ref().map(|addon| format!("the manifest {addon}")))?,
                ))
            });
            with_file.collect()
        }
    };
    let is_permanent = |id: &ObjectId| id.is_namespace() && PERMANENT_NAMESPACES.contains(&id.name.as_str());
    unwanted.retain(|(it, _)| !wanted.contains(&it.id) && !is_permanent(&it.id));
    unwanted.sort_by_key(|(it, _)| std::cmp::Reverse(manifests::rank(&it.id)));
    unwanted
}

/// The objects are applied as soon as the `servers` work, as a node may need one to become Ready. The wait for them
/// begins once the nodes are `ready`.
pub(crate) fn plan(
    context: &PlanContext,
    cloud: &CloudPlan,
    servers: &[StepId],
    ready: Option<StepId>,
    steps: &mut Steps,
    findings: &mut Findings,
) {
    if !reaches_manifests(context.state, context.options) {
        return;
    }
    let (changes, observed) = (context.objects, context.seen.objects.as_ref());
    let outdated = changes.outdated(context);
    changes.refuse_orphans(findings);
    for object in &outdated {
        if let Some(Preview::Refused(reason)) = observed.and_then(|it| it.previews.get(object.id())) {
            findings.error(refusal::problem(object, reason));
        }
    }

    let topology = &context.blueprint.topology;
    let addresses = cloud.after(topology.ingress_address.clone().into_iter().chain([keys::ingress_balancer()]));
    let mut after = [servers, &addresses].concat();
    let addons = observed.map(|it| it.addons.clone()).unwrap_or_default();
    let has_old_files = |server: &str| match context.seen.facts(server) {
        Some(facts) => !addons.is_empty() || facts.files.keys().any(|path| takeover::is_users_file(path)),
        None => context.state.is_some_and(|state| state.applied.is_none()),
    };
    let members = context.joined.servers().filter(|it| context.is_bootstrapped() && !context.node_changes.is_dead(it));
    for server in members.filter(|server| has_old_files(server)) {
        let removal = Action::OnNode { node: server.clone(), task: Task::RemoveUsersManifests };
        after.push(steps.add(removal, servers.iter().copied()));
    }

    if context.is_bootstrapped() && observed.is_none() && context.state.is_some_and(|state| state.applied.is_none()) {
        let problem = Problem::new("the API is down, so this plan cannot tell which objects have left the manifests");
        findings.warn(problem.hint("they stay until the next `rke2w apply`"));
    }

    let applied = outdated.iter().map(|object| (object.id().clone(), object.digest.clone())).collect_vec();
    let objects = applied.iter().map(|(id, _)| id.clone()).collect_vec();
    let unfinished = observed.into_iter().flat_map(|it| &it.unfinished_charts);
    let charts = objects.iter().filter(|id| id.configures_chart()).chain(unfinished).unique().cloned().collect_vec();
    after = steps.chain((!applied.is_empty()).then_some(Action::ApplyObjects(applied)), after);
    if !objects.is_empty() || !charts.is_empty() {
        after = vec![steps.add_behind(Action::AwaitManifests { objects, charts }, after, Vec::from_iter(ready))];
    }
    let unwanted = changes.unwanted.iter().map(|(reference, _)| reference.clone()).collect_vec();
    let deletion = (!unwanted.is_empty()).then_some(Action::DeleteObjects(unwanted));
    steps.chain(deletion.into_iter().chain((!addons.is_empty()).then_some(Action::ForgetAddons(addons))), after);
}
