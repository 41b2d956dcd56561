//! `rke2w restore`: takes the cluster back to a snapshot, or brings it back from lost quorum with one server's data.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Beginning, Operation, OperationStage, Planning, Restart, Resumption, Rules, StageEnd, StagePlan, Start,
    rotate_token,
};
use crate::blueprint::{choose_from, keys};
use crate::check::Permit;
use crate::cloud::{Kind, Role};
use crate::node::{EtcdData, NodeName, Preparation, Task, Unit};
use crate::plan::nodes::Planner;
use crate::plan::{Action, Observation, PlanContext, SnapshotPurpose};
use crate::problem::Problem;
use crate::secret::Secret;
use crate::spec::Rke2Version;
use crate::state::{ControlPlaneEndpoint, HostKey, NodeRecord, State};

#[derive(Debug, Clone, Default)]
pub struct Restore {
    /// The snapshot to restore. With none, etcd continues from the data that one server has.
    pub snapshot: Option<TakenSnapshot>,
    /// The server to start from. With none, one that has the snapshot is chosen, or the one with the newest data.
    pub on: Option<NodeName>,
}

/// A snapshot that was found to exist.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TakenSnapshot {
    pub choice: SnapshotChoice,
    pub taken: Timestamp,
    /// The servers that have a copy.
    pub on_servers: Vec<NodeName>,
    pub data: EtcdData,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotChoice {
    pub name: String,
    pub in_bucket: bool,
    /// It is in a bucket that `cluster.yaml` names and the servers do not know yet, such as a replica of theirs.
    #[serde(default)]
    pub in_edited_bucket: bool,
}

/// A snapshot opens only with the server token of its time, so the state has that token during a restore. `token`
/// is the one from before the restore, which the cluster gets back at the end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// All servers stop, and `on` starts as the only member of etcd.
    Reset {
        on: NodeName,
        from: Option<SnapshotChoice>,
        token: Secret,
        /// Until the reset, `on` gives way to any server that turns out to have newer data.
        #[serde(default)]
        takes_newest: bool,
    },
    /// The other servers join `on`, and the agents restart.
    Rejoin { on: NodeName, token: Secret },
}

impl Start for Restore {
    fn is_request_for(&self, operation: &Operation, _: &State, seen: &Observation) -> bool {
        // If the server that the reset was to run on has lost its machine, another may be the better one.
        let is_still_chosen = |on: &NodeName| {
            self.on.as_ref().is_none_or(|asked| asked == on) && seen.inventory.get(&Kind::Machine.key(on)).is_some()
        };
        operation.restores == Some(self.argument()) && resetting_server(operation).is_none_or(is_still_chosen)
    }

    /// When a restore is needed, `cluster.yaml` may well have edits that are not applied. They must not hold it up.
    fn needs_applied_file(&self) -> bool {
        false
    }

    fn permit(&self) -> Permit {
        Permit::Restarts
    }

    /// Every check that could refuse the restore runs here, before anything is stopped.
    fn begin(&self, beginning: Beginning) -> Result<Operation, Problem> {
        let (state, seen, superseded) = (&mut *beginning.state, beginning.seen, beginning.superseded.as_ref());
        let pending_token = superseded.and_then(|operation| operation.rules().pending_token).cloned();
        if self.snapshot.is_none() && superseded.is_none() && state.servers().any(|it| seen.has_healthy_etcd(it)) {
            return Err(etcd_has_quorum());
        }
        // A server that gets a new machine keeps its old etcd member, and only the reset fixes that. So such a restore
        // is committed from the start.
        let is_intact = |name: &NodeName, record: &NodeRecord| {
            let works = |kind: Kind| seen.inventory.is_sound(&kind.key(name));
            works(Kind::Machine) && works(Kind::Interface) && !record.retired && record.rebuild.is_none()
        };
        let is_committed = superseded.is_some()
            || state.nodes.iter().any(|(name, it)| it.role == Role::Server && !is_intact(name, it));
        for (name, record) in &mut state.nodes {
            let is_wanted = record.role == Role::Server && beginning.cluster.nodes().any(|(wanted, _)| wanted == *name);
            (record.retired, record.rebuild) = (record.retired && !is_wanted, None);
        }

        let on = self.choose_server(&beginning)?;
        let (token, version) = self.epoch(beginning.state, seen.etcd_data.get(&on), pending_token.as_ref())?;
        let current_token = std::mem::replace(&mut beginning.state.server_token, token);
        let stage = Stage::Reset {
            on,
            from: self.snapshot.as_ref().map(|snapshot| snapshot.choice.clone()),
            token: pending_token.unwrap_or(current_token),
            takes_newest: self.snapshot.is_none() && self.on.is_none(),
        };
        let (version, restores) = (Some(version), Some(self.argument()));
        Ok(Operation { is_committed, version, restores, ..beginning.operation(stage)? })
    }

    fn is_disaster_recovery(&self) -> bool {
        true
    }

    fn compares_etcd_data(&self) -> bool {
        self.snapshot.is_none()
    }

    fn warnings(&self, operation: &Operation, is_new: bool, seen: &Observation) -> Vec<Problem> {
        let Some(on) = resetting_server(operation) else { return Vec::new() };
        let Some(TakenSnapshot { taken, .. }) = &self.snapshot else {
            let (source, hint) = match newer_than(on, seen) {
                _ if self.on.is_none() => (format!("the server with the newest data, so far {on}"), None),
                Some(newer) => (on.to_string(), Some(format!("{newer} has newer data: leave --on out to take that"))),
                None => (on.to_string(), None),
            };
            let loss = Problem::new(format!("etcd continues from {source}, and any write that it missed is lost"));
            return vec![Problem { hint, ..loss }];
        };
        let taken = taken.strftime("%F %T UTC");
        let loss = Problem::new(format!("the API stops, and all that Kubernetes has stored since {taken} is lost"))
            .hint(
                "volumes and settings do not go back in time, and Nodes that are gone are deleted; \
                 a later `rke2w apply` applies the manifests again",
            );
        // An interrupted restore has stopped etcd itself, after it saved the snapshot to undo it.
        let no_undo = (is_new && !seen.has_quorum()).then(|| {
            Problem::new(
                "no server reports a working etcd, and without one no snapshot can be saved to undo this restore",
            )
            .hint("the servers that still have etcd's files keep them, under /var/lib/rancher/rke2/server")
        });
        [loss].into_iter().chain(no_undo).collect()
    }
}

impl Restore {
    /// What follows `rke2w restore` in the command.
    fn argument(&self) -> String {
        self.snapshot.as_ref().map_or("--quorum".to_owned(), |snapshot| snapshot.choice.name.clone())
    }

    /// The token and the RKE2 version of the data. The token is taken from the data itself, as the time cannot tell
    /// it in the middle of a rotation.
    fn epoch(
        &self,
        state: &State,
        of_server: Option<&EtcdData>,
        pending_token: Option<&Secret>,
    ) -> Result<(Secret, Rke2Version), Problem> {
        let tokens = || state.tokens().chain(pending_token);
        let Some(snapshot) = &self.snapshot else {
            let token = of_server.and_then(|data| data.token(tokens())).unwrap_or(&state.server_token);
            return Ok((token.clone(), state.history.current().map_or(state.pins.rke2_version, |epoch| epoch.version)));
        };
        let token = snapshot.data.token(tokens()).ok_or_else(|| {
            let cause = match snapshot.data.token_hashes.is_empty() {
                true => "it has no keys of RKE2 in it, so it is damaged or is no snapshot",
                false => {
                    "no token that the state has opens it: it is of another cluster, or older than a recovered state"
                }
            };
            let problem = Problem::new(cause).during(format!("{} cannot be restored", snapshot.choice.name));
            problem.hint("nothing was stopped; `rke2w snapshot list` shows the other snapshots")
        })?;
        let epoch = state.history.at(snapshot.taken).or(state.history.oldest());
        Ok((token.clone(), epoch.map_or(state.pins.rke2_version, |epoch| epoch.version)))
    }

    /// Chooses among the servers that have the data: the one whose data is newest, or else one that answers, or else
    /// one that has a machine.
    fn choose_server(&self, Beginning { state, seen, .. }: &Beginning) -> Result<NodeName, Problem> {
        let has_machine = |name: &str| seen.inventory.is_sound(&Kind::Machine.key(name));
        let has_disk = |name: &str| has_disk(name, seen);
        let has_data = |name: &&NodeName| match &self.snapshot {
            Some(snapshot) => snapshot.choice.in_bucket || (snapshot.on_servers.contains(name) && has_disk(name)),
            None => seen.facts(name).map_or(has_disk(name), |facts| facts.has_database),
        };
        let able: Vec<_> = state.servers().filter(has_data).collect();
        // An earlier try may have put a new machine on the volume of a server that died long ago.
        let is_new = |name: &str| {
            state.nodes.get(name).is_some_and(|record| !matches!(record.host_key, HostKey::Own(_)))
                || seen.facts(name).is_some_and(|facts| facts.unit == Unit::Stopped)
        };
        let age = |name: &str| Reverse(seen.etcd_data.get(name).map(|data| data.index));
        let best = able.iter().min_by_key(|it| (age(it), seen.facts(it).is_none(), !has_machine(it), is_new(it)));
        match (&self.on, best) {
            (_, None) => Err(Problem::new("no server has the data to restore")
                .hint("`rke2w snapshot list` shows the snapshots in the bucket, which any server can restore")),
            (Some(asked), _) if !able.contains(&asked) => {
                Err(Problem::new(format!("{asked} is not a server that has the data to restore"))
                    .hint(choose_from(asked, able.iter().map(|name| name.as_str()))))
            }
            (asked, Some(best)) => Ok(asked.as_ref().unwrap_or(best).clone()),
        }
    }
}

impl OperationStage for Stage {
    fn command(&self) -> &'static str {
        "restore"
    }

    fn rules(&self) -> Rules<'_> {
        match self {
            Self::Reset { on, from, token, .. } => Rules {
                pending_token: Some(token),
                requires_lost_quorum: from.is_none(),
                ..Planning::AfterRecreatingServers { ssh_through: on }.into()
            },
            Self::Rejoin { token, .. } => Rules {
                pending_token: Some(token),
                // A restore takes etcd's revision back, so a controller that keeps its watches sees no further change.
                // The servers' pods were stopped for the reset.
                restart: Some(Restart { role: Role::Agent, stops_pods: true, first: None }),
                // A snapshot brings back the Nodes of its time.
                deletes_unknown_nodes: true,
                ..Planning::AfterReconciling.into()
            },
        }
    }

    fn add_steps(&self, plan: &mut StagePlan) {
        match self {
            Self::Reset { on, takes_newest: true, .. } if has_unread_data(on, plan) => {
                let servers = Vec::from_iter(plan.context.blueprint.servers());
                Planner::new(plan.context, plan.cloud, plan.steps).prepare_all(&servers);
                plan.repeats = true;
            }
            Self::Reset { on, from, .. } => {
                reset(on, from.as_ref(), plan);
                plan.advance_to("next: join the other servers again, and restart the agents with their pods");
            }
            Self::Rejoin { token, .. } if *token == plan.state.server_token => plan.complete(),
            Self::Rejoin { .. } => plan.advance_to("next: rotate from the snapshot's token to the current one"),
        }
    }

    fn finish(&self, state: &mut State, end: &StageEnd) -> Option<super::Stage> {
        match self.clone() {
            Self::Reset { on, token, .. } => {
                state.history.note(end.now, &state.server_token, end.version);
                state.set_first_server(&on);
                // The reset has removed every other server from etcd. Those that were being removed do not rejoin.
                for (name, record) in &mut state.nodes {
                    if record.role == Role::Server && end.blueprint.node(name).is_none() {
                        record.enrolled_with = None;
                    }
                }
                Some(Self::Rejoin { on, token }.into())
            }
            Self::Rejoin { on, token } => {
                (token != state.server_token).then(|| rotate_token::Stage::RotateToken { on, token }.into())
            }
        }
    }

    /// Somebody who runs `apply` must not take a working cluster back in time without knowing it.
    fn on_resume(&self, resumption: &mut Resumption) -> Result<Option<super::Stage>, Problem> {
        let Resumption { operation, seen, is_by_apply, .. } = *resumption;
        let (on, from, token, takes_newest) = match self {
            Self::Reset { on, from, token, takes_newest } => (on, from, token, *takes_newest),
            Self::Rejoin { .. } => return Ok(None),
        };
        let still_has_old_data = !is_reset(on, operation, seen);
        if is_by_apply && still_has_old_data && seen.has_quorum() {
            let command = operation.command();
            let problem = Problem::new(format!("`rke2w {command}` is half done, and the cluster still works"));
            return Err(problem.hint("run it again, or keep today's data with `rke2w restore --quorum`"));
        }
        if from.is_some() || !still_has_old_data || seen.facts(on).is_none() {
            return Ok(None);
        }
        let on = newer_than(on, seen).filter(|_| takes_newest).unwrap_or(on);
        let state = &mut *resumption.state;
        if let Some(opening) = seen.etcd_data.get(on).and_then(|data| data.token(state.tokens().chain([token]))) {
            state.server_token = opening.clone();
        }
        Ok(Some(Self::Reset { on: on.clone(), from: None, token: token.clone(), takes_newest }.into()))
    }
}

fn is_reset(server: &NodeName, operation: &Operation, seen: &Observation) -> bool {
    seen.facts(server).is_some_and(|facts| facts.finished_tasks.contains(&operation.idempotency_key))
}

fn has_disk(server: &str, seen: &Observation) -> bool {
    [Kind::Machine.key(server), keys::volume(server, keys::RKE2_VOLUME)].iter().any(|it| seen.inventory.is_sound(it))
}

/// The server with the newest data, if that is newer than the data on `server`.
fn newer_than<'a>(server: &NodeName, seen: &'a Observation) -> Option<&'a NodeName> {
    let own = seen.etcd_data.get(server).map(|data| data.index);
    seen.etcd_data
        .iter()
        .filter(|(_, data)| Some(data.index) > own)
        .max_by_key(|(_, data)| data.index)
        .map(|(name, _)| name)
}

/// Whether a server may have newer data than `on`, on a disk that no running machine has mounted yet.
fn has_unread_data(on: &NodeName, plan: &StagePlan) -> bool {
    let PlanContext { blueprint, seen, is_forecast, .. } = *plan.context;
    let is_read = |name: &str| seen.facts(name).is_some_and(|facts| facts.preparation == Preparation::Done);
    !is_forecast
        && !is_reset(on, plan.operation, seen)
        && blueprint.servers().any(|it| has_disk(&it.name, seen) && !is_read(&it.name))
}

/// Adds the steps that stop every server and reset etcd on one. No server may keep running with the old data: two of
/// them would have quorum, and take the VIP.
fn reset(on: &NodeName, from: Option<&SnapshotChoice>, plan: &mut StagePlan) {
    let PlanContext { blueprint, seen, joined, .. } = *plan.context;
    let (servers, key) = (Vec::from_iter(blueprint.servers()), &plan.operation.idempotency_key);
    let has_vip = blueprint.topology.endpoint == ControlPlaneEndpoint::Vip;
    let vip = blueprint.topology.endpoint_address(Some(plan.state), &seen.inventory).filter(|_| has_vip);
    let task = |node: &NodeName, task| Action::OnNode { node: node.clone(), task };
    let may_serve_old_data = |server: &NodeName| match seen.facts(server) {
        Some(facts) => facts.serves_data_from_before(key),
        // A server that is only unreachable, or stopped, may be healthy by the time of the reset. A restore without a
        // snapshot replaces no data, as it is refused if the servers turn out to have quorum.
        None => from.is_some() && seen.inventory.is_sound(&Kind::Machine.key(server)),
    };
    let mut planner = Planner::new(plan.context, plan.cloud, plan.steps);
    planner.prepare_all(&servers);

    // Every step that can fail without harm comes before anything is stopped.
    let mut staged = Vec::new();
    for server in &servers {
        staged.extend(planner.then(server, [task(&server.name, Task::Download(server.template.rke2_version))], &[]));
    }
    let undo = joined.servers().any(may_serve_old_data).then_some(Action::Snapshot(SnapshotPurpose::BeforeRestore));
    let staged = planner.steps.chain(undo, staged);

    let unwanted = joined.servers().filter(|name| blueprint.node(name).is_none() && seen.inventory.runs(name));
    let mut halted: Vec<_> =
        unwanted.map(|name| planner.steps.add(task(name, Task::Halt(vip)), staged.clone())).collect();
    for server in &servers {
        // RKE2 would delete each restored object that those files no longer have.
        let old_manifests = plan.state.applied.is_none().then_some(Task::RemoveUsersManifests);
        let tasks = [Task::Halt(vip), Task::Install(server.template.rke2_version)].into_iter().chain(old_manifests);
        halted.extend(planner.then(server, tasks.map(|it| task(&server.name, it)), &staged));
    }

    let reset = Action::ResetEtcd { node: on.clone(), from: from.cloned(), idempotency_key: key.clone() };
    let reset = plan.steps.add(reset, halted);
    let others = servers.iter().filter(|server| server.name != *on);
    let set_aside = others.map(|it| plan.steps.add(task(&it.name, Task::SetDataAside(key.clone())), [reset]));
    plan.after = set_aside.chain([reset]).collect();
}

/// The server that etcd is reset on, while the operation is a restore that has yet to finish that.
fn resetting_server(operation: &Operation) -> Option<&NodeName> {
    let super::Stage::Restore(stage) = &operation.stage else { return None };
    match stage {
        Stage::Reset { on, .. } => Some(on),
        Stage::Rejoin { .. } => None,
    }
}

/// Whether a restore has begun, and has yet to touch a server.
pub fn is_tentative(state: &State) -> bool {
    state.operation.as_ref().is_some_and(|it| !it.is_committed && resetting_server(it).is_some())
}

/// Forgets a tentative restore. If it stayed, a later `apply` would take a working cluster back in time.
pub fn drop_if_tentative(state: &mut State) {
    let is_tentative = is_tentative(state);
    if let Some(token) = state.operation.take_if(|_| is_tentative).as_ref().and_then(|it| it.rules().pending_token) {
        state.server_token = token.clone();
    }
}

/// The refusal of `restore --quorum` on a cluster that does not need it.
pub fn etcd_has_quorum() -> Problem {
    Problem::new("etcd has quorum").hint("`rke2w apply` repairs the servers that are down")
}
