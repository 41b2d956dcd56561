//! The recovery copy on each server, which only root can read.
//!
//! The copy is not encrypted: root on a server controls the whole cluster already, and the state's key may be lost too.
//! It leaves out what would give root more: the tokens from before the last rotation, and the applied settings, which
//! may hold the keys of the state's bucket and for restores.

use std::net::SocketAddr;

use futures::future::join_all;
use itertools::Itertools;
use rke2w_core::blueprint::{Node, SshRoute};
use rke2w_core::node::{Digest, Jump, Login, NodeFacts, NodeFile, NodeName, PublicKey, Target, UserSsh};
use rke2w_core::plan;
use rke2w_core::problem::Problem;
use rke2w_core::render::JOIN_CONFIG;
use rke2w_core::secret::Secret;
use rke2w_core::state::{BastionRecord, History, HostKey, State};
use serde::Deserialize;

use super::discovery::DiscoveredCluster;
use crate::live::nodes::InspectedNodes;
use crate::live::route::Routes;
use crate::{Engine, allow_from};

const COPY: &str = "/var/lib/rke2w/state.json";

/// How to reach a server when there is no state, and so no known host key.
pub struct TrustOnFirstUse<'a> {
    pub ssh: &'a dyn UserSsh,
    /// Asks the user to confirm the host key that an address shows.
    pub trust: &'a dyn Fn(SocketAddr, &PublicKey) -> Result<(), Problem>,
}

pub(crate) async fn write_copies(inspected: &InspectedNodes<'_>) -> Vec<Problem> {
    let state = &inspected.live.state;
    let contents =
        match (State { history: state.history.since_last_rotation(), applied: None, ..state.clone() }).to_json() {
            Ok(contents) => contents,
            Err(problem) => return vec![problem],
        };
    let (digest, file) =
        (Digest::of(&contents), [NodeFile { path: COPY.to_owned(), contents, mode: 0o600, owner: None }]);
    let is_outdated = |(name, facts): &(&NodeName, &NodeFacts)| {
        state.servers().contains(name) && facts.files.get(COPY) != Some(&digest)
    };
    let push = async |(name, _): (&NodeName, _)| {
        let push = async { inspected.nodes.push(&inspected.target(name)?, &file, false).await };
        push.await.err().map(|error| Problem::from(error).during(name))
    };
    join_all(inspected.servers().filter(is_outdated).map(push)).await.into_iter().flatten().collect()
}

pub(crate) async fn read_copy(
    engine: &Engine,
    discovered: &DiscoveredCluster,
    first_use: &TrustOnFirstUse<'_>,
) -> Result<State, Problem> {
    let fetch = async {
        let mut failure =
            Problem::new("none of them is running with an SSH route to it").hint("start one in the cloud");
        for target in server_targets(discovered) {
            match fetch_from(engine, target, first_use).await {
                Ok(state) => return Ok(state),
                Err(problem) => failure = problem,
            }
        }
        Err(failure)
    };
    let mut ranges = engine.options.allow_from.clone();
    let were_there = allow_from::set_open(engine, &discovered.state, &ranges, true).await?;
    let state = fetch.await;
    ranges.retain(|range| !(were_there.contains(range) && plan::allow_from::is_written(&engine.cluster, range)));
    allow_from::set_open(engine, &discovered.state, &ranges, false).await.and(state)
}

async fn fetch_from(engine: &Engine, server: Target, first_use: &TrustOnFirstUse<'_>) -> Result<State, Problem> {
    let (server, ssh) = (first_use.with_host_keys(server).await?, first_use.ssh);
    let copy = ssh.read(&server, COPY).await?.ok_or_else(|| {
        Problem::new(format!("{} has no copy, as no `apply` has ended since it joined", server.address))
            .hint("to delete a cluster that was never finished, run `rke2w destroy --cluster-id ID`")
    })?;
    let mut state = State::from_json(copy.expose().as_bytes(), &format!("{COPY} at {}", server.address))?;

    // A rotation that was killed has left no new copy. When its token took effect is unknown, so no earlier snapshot
    // counts as restorable.
    let in_use = ssh.read(&server, JOIN_CONFIG).await?.as_ref().and_then(token_in);
    if let Some(token) = in_use.filter(|token| state.operation.is_none() && *token != state.server_token) {
        let now = (engine.connect_to_nodes)(&state.client_key)?.inspect(&server).await?.now;
        let version = state.history.current().map_or(state.pins.rke2_version, |epoch| epoch.version);
        (state.server_token, state.history) = (token, History::default());
        state.history.note(now, &state.server_token, version);
    }
    Ok(state)
}

/// The SSH targets at which a server may answer. Their host keys are placeholders until the machines have shown their
/// own.
fn server_targets(DiscoveredCluster { state, blueprint, inventory }: &DiscoveredCluster) -> Vec<Target> {
    let runs = |server: &&Node| inventory.runs(&server.name);
    let mut state = state.clone();
    let stand_in = state.client_key.clone();
    let record =
        |server: &Node| (server.name.clone(), blueprint.new_record(server, HostKey::Own(stand_in.public.clone())));
    state.nodes = blueprint.servers().filter(runs).map(record).collect();
    state.bastion = blueprint.bastion.as_ref().map(|bastion| BastionRecord {
        user: bastion.template.user.clone(),
        host_key: stand_in.clone(),
        built_with: Default::default(),
    });

    let routes = Routes { topology: &blueprint.topology, state: &state, inventory, answering: None };
    let has_bastion = matches!(blueprint.topology.ssh_route, SshRoute::Bastion { .. });
    let targets = state.nodes.keys().filter_map(|name| routes.target(name).ok()).map(|target| match target.jump {
        // Any server will do, so the server that is the jump host becomes the target.
        Some(Jump::Ours { address, .. }) if !has_bastion => Target { address, jump: None, ..target },
        _ => target,
    });
    targets.unique_by(|target| target.address).collect()
}

impl TrustOnFirstUse<'_> {
    async fn with_host_keys(&self, mut target: Target) -> Result<Target, Problem> {
        if let Some(Jump::Ours { address, logins }) = &mut target.jump {
            let host_keys = vec![self.confirmed_host_key(*address, None).await?];
            logins.iter_mut().for_each(|login| login.host_keys.clone_from(&host_keys));
        }
        target.login = Login {
            host_keys: vec![self.confirmed_host_key(target.address, target.jump.as_ref()).await?],
            ..target.login
        };
        Ok(target)
    }

    async fn confirmed_host_key(&self, address: SocketAddr, jump: Option<&Jump>) -> Result<PublicKey, Problem> {
        let key = self.ssh.host_key(address, jump).await?;
        (self.trust)(address, &key).map(|()| key)
    }
}

/// The token that a server joins with has the CA's hash and a user in front of the secret.
fn token_in(config: &Secret) -> Option<Secret> {
    #[derive(Deserialize)]
    struct Config {
        token: Secret,
    }
    serde_saphyr::from_str::<Config>(config.expose())
        .ok()
        .and_then(|config| config.token.expose().rsplit(':').next().map(Secret::new))
}
