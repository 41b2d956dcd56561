//! Beginning an operation, and going from one of its stages to the next.

use jiff::Timestamp;

use crate::blueprint::{choose_from, keys};
use crate::cloud::{Kind, Role};
use crate::node::Unit;
use crate::plan::Observation;
use crate::problem::Problem;
use crate::spec::Cluster;
use crate::state::{
    HostKey, NodeRecord, Operation, SnapshotChoice, Stage, State, generate_key_pair, generate_mark, generate_secret,
};

/// What a command asks for, beyond the file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Errand {
    /// What the file says, and the rest of an operation that must not be left half done.
    #[default]
    Apply,
    /// The next plan of the same run.
    Continue,
    Reboot(Option<String>),
    Rotate(Rotation),
    /// With no snapshot, from the data that a server has.
    Restore {
        snapshot: Option<TakenSnapshot>,
        on: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rotation {
    /// The servers' token, which encrypts the cluster's keys
    Token,
    /// The cloud credential and the S3 key, which then belong to this login
    Credentials,
    /// RKE2's certificates on every node, expired or not
    Certificates,
    /// The key that Secrets are encrypted with
    EncryptionKey,
    /// rke2w's own SSH key
    SshKey,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TakenSnapshot {
    pub choice: SnapshotChoice,
    pub taken: Timestamp,
    /// The servers that have a copy.
    pub on_servers: Vec<String>,
}

impl Errand {
    /// Whether its restarts would carry out any edit of the file along the way.
    pub(super) fn needs_converged_cluster(&self) -> bool {
        matches!(self, Self::Rotate(rotation) if *rotation != Rotation::Certificates)
    }

    fn continues(&self, operation: &Operation, state: &State) -> bool {
        match (self, &operation.stage) {
            (Self::Continue, _) => true,
            (Self::Apply, _) => operation.is_committed,
            (Self::Reboot(Some(node)), Stage::Reboot { nodes }) => nodes.iter().eq([node]),
            (Self::Reboot(None), Stage::Reboot { nodes }) => nodes.iter().eq(state.nodes.keys()),
            (Self::Rotate(Rotation::Token), Stage::RotateToken { .. } | Stage::SpreadToken)
            | (Self::Rotate(Rotation::Credentials), Stage::RotateCredentials { .. })
            | (Self::Rotate(Rotation::Certificates), Stage::RenewCertificates | Stage::FetchKubeconfig)
            | (
                Self::Rotate(Rotation::EncryptionKey),
                Stage::RotateEncryptionKey { .. } | Stage::SpreadEncryptionKey { .. },
            )
            | (Self::Rotate(Rotation::SshKey), Stage::AddSshKey | Stage::DropSshKey) => true,
            (Self::Restore { snapshot, on }, stage) => {
                let is_same_host = !matches!((on, stage), (Some(asked), Stage::Reset { on, .. }) if asked != on);
                is_same_host && operation.restores == Some(source(snapshot.as_ref()))
            }
            _ => false,
        }
    }
}

fn source(snapshot: Option<&TakenSnapshot>) -> String {
    snapshot.map_or("--quorum".to_owned(), |snapshot| snapshot.choice.name.clone())
}

/// Makes the state that of a cluster in the operation that is asked for. Returns whether that is a new one.
pub(super) fn begin(
    errand: &Errand,
    cluster: &Cluster,
    state: &mut State,
    seen: &Observation,
) -> Result<bool, Problem> {
    let earlier = match state.operation.take() {
        Some(mut operation) if errand.continues(&operation, state) && !must_choose_anew(errand, &operation, seen) => {
            match &mut operation.stage {
                Stage::Reset { on, .. } if *errand == Errand::Apply && has_survived(on, &operation.mark, seen) => {
                    let command = operation.command();
                    let problem = Problem::new(format!("`rke2w {command}` is half done, and the cluster still works"));
                    return Err(problem.hint("run it again, or keep today's data with `rke2w restore --quorum`"));
                }
                Stage::RotateToken { on, .. } if !seen.has_healthy_etcd(on) => {
                    state.members().find(|it| seen.has_healthy_etcd(it)).into_iter().for_each(|it| it.clone_into(on));
                }
                _ => {}
            }
            state.operation = Some(operation);
            return Ok(false);
        }
        earlier => earlier.filter(|operation| operation.is_committed),
    };
    if let Some(earlier) = earlier.as_ref().filter(|_| !matches!(errand, Errand::Restore { .. })) {
        let problem = Problem::new(format!("`rke2w {}` is half done", earlier.command()));
        return Err(problem.hint("run `rke2w apply`, which finishes it"));
    }
    let mut operation = match errand {
        Errand::Apply | Errand::Continue => return Ok(false),
        _ if state.ca().is_none() => return Err(Problem::new("the cluster is not finished").hint("run `rke2w apply`")),
        Errand::Reboot(node) => {
            let nodes = node.clone().map_or_else(|| state.nodes.keys().cloned().collect(), |node| vec![node]);
            Operation::new(Stage::Reboot { nodes }, false)
        }
        Errand::Rotate(rotation) => begin_rotation(*rotation, cluster, state, seen)?,
        Errand::Restore { snapshot, on } => {
            begin_restore(snapshot.as_ref(), on.as_deref(), earlier, cluster, state, seen)?
        }
    };
    operation.mark = generate_mark("operation")?;
    state.operation = Some(operation);
    Ok(true)
}

/// Whether the cluster that a restore on this server was to end is still at work.
fn has_survived(on: &str, mark: &str, seen: &Observation) -> bool {
    seen.has_quorum() && seen.facts(on).is_none_or(|it| !it.marks.contains(mark))
}

/// The server that a restore was to start from has no machine, so another may be the better one.
fn must_choose_anew(errand: &Errand, operation: &Operation, seen: &Observation) -> bool {
    matches!((errand, &operation.stage), (Errand::Restore { .. }, Stage::Reset { on, .. })
        if seen.inventory.get(&Kind::Machine.key(on)).is_none())
}

pub(super) fn has_quorum() -> Problem {
    Problem::new("etcd has quorum").hint("`rke2w apply` repairs the servers that are down")
}

/// What the user gives up by agreeing to a restore.
pub(super) fn loss(errand: &Errand, state: &State) -> Option<Problem> {
    let Some(Stage::Reset { on, .. }) = state.stage() else { return None };
    Some(match errand {
        Errand::Restore { snapshot: Some(TakenSnapshot { taken, .. }), .. } => Problem::new(format!(
            "the API stops, and all that Kubernetes has stored since {} is lost",
            taken.strftime("%F %T UTC")
        ))
        .hint("neither volumes nor settings go back in time: the nodes get what the file says now, applied or not"),
        Errand::Restore { .. } => Problem::new(format!("etcd goes on from {on}, and any write that it missed is lost"))
            .hint("name the server that worked last with --on"),
        _ => return None,
    })
}

/// Warns that a snapshot is about to replace data of which no snapshot can be taken first.
pub(super) fn lack_of_undo(errand: &Errand, state: &State, seen: &Observation) -> Option<Problem> {
    let restores_snapshot = matches!(errand, Errand::Restore { snapshot: Some(_), .. })
        && matches!(state.stage(), Some(Stage::Reset { .. }));
    (restores_snapshot && !seen.has_quorum()).then(|| {
        Problem::new("no server reports a working etcd, and without one no snapshot can be saved to undo this restore")
            .hint("the servers that still have etcd's files keep them, under /var/lib/rancher/rke2/server")
    })
}

fn begin_rotation(
    rotation: Rotation,
    cluster: &Cluster,
    state: &mut State,
    seen: &Observation,
) -> Result<Operation, Problem> {
    let healthy = state.members().find(|name| seen.has_healthy_etcd(name));
    let on =
        healthy.map(str::to_owned).ok_or_else(|| Problem::new("no server is healthy").hint("`rke2w status` says why"));
    Ok(match rotation {
        Rotation::Token => Operation::new(Stage::RotateToken { on: on?, token: generate_secret()? }, false),
        Rotation::EncryptionKey => Operation::new(Stage::RotateEncryptionKey { on: on? }, false),
        Rotation::Certificates => Operation::new(Stage::RenewCertificates, false),
        Rotation::SshKey => {
            state.next_client_key = Some(generate_key_pair()?);
            Operation::new(Stage::AddSshKey, true)
        }
        Rotation::Credentials => {
            let credential = state.credential.take_if(|_| cluster.cloud_credential.is_none());
            let key = state.object_store.key.clone().filter(|_| cluster.snapshots.supplied_key().is_none());
            let old: Vec<_> = credential.into_iter().chain(key).collect();
            if old.is_empty() {
                return Err(Problem::new("rke2w has made no credential for this cluster").hint(
                    "put new ones in `cloud_credential` and `etcd_snapshots.s3`, apply, and revoke the old ones",
                ));
            }
            state.login_generation += 1;
            Operation::new(Stage::RotateCredentials { old }, true)
        }
    })
}

/// All that could refuse does so here, before anything is stopped.
fn begin_restore(
    snapshot: Option<&TakenSnapshot>,
    on: Option<&str>,
    earlier: Option<Operation>,
    cluster: &Cluster,
    state: &mut State,
    seen: &Observation,
) -> Result<Operation, Problem> {
    let era = snapshot.map_or(state.history.current(), |snapshot| state.history.at(snapshot.taken)).cloned();
    let era = era.ok_or_else(|| {
        Problem::new(
            "the snapshot is older than this cluster or its recovered state, so the token that opens it is unknown",
        )
        .hint("`rke2w snapshot list` shows those of this cluster")
    })?;
    if snapshot.is_none() && earlier.is_none() && state.members().any(|it| seen.has_healthy_etcd(it)) {
        return Err(has_quorum());
    }
    // A server that gets a new machine keeps its member, which only the reset puts right.
    let is_whole = |name: &String, record: &NodeRecord| {
        let works = |kind: Kind| seen.inventory.is_sound(&kind.key(name));
        works(Kind::Machine) && works(Kind::Interface) && !record.retired && record.rebuild.is_none()
    };
    let is_committed =
        earlier.is_some() || state.nodes.iter().any(|(name, it)| it.role == Role::Server && !is_whole(name, it));
    for record in state.nodes.values_mut() {
        (record.retired, record.rebuild) = (record.retired && record.role == Role::Agent, None);
    }
    let on = restoring_server(snapshot, on, cluster, state, seen)?;

    let token = match earlier.map(|operation| operation.stage) {
        Some(Stage::Reset { token, .. } | Stage::Rejoin { token, .. } | Stage::RotateToken { token, .. }) => token,
        _ => state.server_token.clone(),
    };
    state.server_token = era.token;
    let from = snapshot.map(|snapshot| snapshot.choice.clone());
    Ok(Operation {
        version: Some(era.version),
        restores: Some(source(snapshot)),
        ..Operation::new(Stage::Reset { on, from, token }, is_committed)
    })
}

/// Of the servers that have the data, one that answers, or else one that has a machine.
fn restoring_server(
    snapshot: Option<&TakenSnapshot>,
    asked: Option<&str>,
    cluster: &Cluster,
    state: &State,
    seen: &Observation,
) -> Result<String, Problem> {
    let exists = |key| seen.inventory.is_sound(&key);
    let has_machine = |name: &str| exists(Kind::Machine.key(name));
    let has_disk = |name: &str| has_machine(name) || exists(keys::volume(name, keys::RKE2_VOLUME));
    let has_data = |name: &&str| match snapshot {
        Some(snapshot) => {
            snapshot.choice.in_bucket || (snapshot.on_servers.iter().any(|it| it == name) && has_disk(name))
        }
        None => seen.facts(name).map_or(has_disk(name), |facts| facts.has_database),
    };
    let able = state.members().filter(|name| cluster.nodes().any(|(wanted, ..)| wanted == *name)).filter(has_data);
    let able: Vec<_> = able.collect();
    // An earlier try may have put a new machine on the volume of a server that died long ago.
    let is_new = |name: &str| {
        state.nodes.get(name).is_some_and(|record| !matches!(record.host_key, HostKey::Own(_)))
            || seen.facts(name).is_some_and(|facts| facts.unit == Unit::Stopped)
    };
    let best = able.iter().copied().min_by_key(|name| (seen.facts(name).is_none(), !has_machine(name), is_new(name)));
    match (asked, best) {
        (_, None) => Err(Problem::new("no server of the file has that data")
            .hint("`rke2w snapshot list` shows the snapshots in the bucket, which any server can restore")),
        (Some(asked), _) if !able.contains(&asked) => {
            Err(Problem::new(format!("{asked} is no server that has that data"))
                .hint(choose_from(asked, able.iter().copied())))
        }
        (asked, Some(best)) => Ok(asked.unwrap_or(best).to_owned()),
    }
}

/// Ends the current stage. `now` is by a server's clock, and `is_wanted` tells the file's nodes.
pub(super) fn advance(state: &mut State, now: Timestamp, is_wanted: impl Fn(&str) -> bool) {
    let Some(operation) = state.operation.take() else { return };
    let version =
        operation.version.or(state.history.current().map(|era| era.version)).unwrap_or(state.pins.rke2_version);
    let stage = match operation.stage {
        Stage::RotateToken { token, .. } => {
            state.server_token = token;
            state.history.note(now, &state.server_token, version);
            Stage::SpreadToken
        }
        Stage::RotateEncryptionKey { on } => Stage::SpreadEncryptionKey { first: on },
        Stage::RenewCertificates => Stage::FetchKubeconfig,
        Stage::AddSshKey => {
            state.client_key = state.next_client_key.take().unwrap_or_else(|| state.client_key.clone());
            Stage::DropSshKey
        }
        Stage::Reset { on, token, .. } => {
            state.history.note(now, &state.server_token, version);
            state.found_on(&on);
            // The reset has put them out of etcd, and they are not to come back.
            let unwanted =
                state.nodes.iter_mut().filter(|(name, record)| record.role == Role::Server && !is_wanted(name));
            unwanted.for_each(|(_, record)| record.enrolled_with = None);
            Stage::Rejoin { on, token }
        }
        Stage::Rejoin { on, token } if token != state.server_token => Stage::RotateToken { on, token },
        _ => return,
    };
    state.operation = Some(Operation { stage, ..operation });
}
