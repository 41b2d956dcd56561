//! Listing, saving and pruning etcd's snapshots. Listing works while the cluster is down.

use futures::future::join_all;
use itertools::Itertools;
use rke2w_core::cloud::{Credential, Inventory, Role};
use rke2w_core::node::{NodeName, SnapshotFile, SnapshotSource, Task};
use rke2w_core::ops::Operation;
use rke2w_core::ops::restore::{SnapshotChoice, TakenSnapshot};
use rke2w_core::problem::Problem;
use rke2w_core::random::Random;
use rke2w_core::render::snapshots::{self, Bucket};
use rke2w_core::snapshots::{LATEST, Listing, Snapshot, catalog};
use rke2w_core::spec::{Environment, Rke2Value, S3Key, SnapshotStore};
use rke2w_core::state::State;
use rke2w_system::SystemRandom;

use crate::Engine;
use crate::live::nodes::{self, InspectedNodes};
use crate::live::{self, LiveCluster};

/// The name that RKE2 gives its scheduled snapshots, unless `etcd-snapshot-name` says otherwise.
const SCHEDULED: &str = "etcd-snapshot";

/// Lists the snapshots, newest first. It fails if the bucket cannot be listed, and skips servers that do not answer.
pub async fn list(engine: &Engine, live: &LiveCluster) -> Result<Vec<Snapshot>, Problem> {
    let Listing { snapshots, bucket_failure, .. } =
        gather(engine, &nodes::inspect_servers(engine, live).await?).await?;
    bucket_failure.map_or(Ok(snapshots), Err)
}

/// Like [`list`], but a bucket that cannot be listed is no error, as the servers' own snapshots are still of use. It also
/// has the snapshots of a bucket that `cluster.yaml` names and no `apply` has given the servers.
pub async fn search(engine: &Engine, live: &LiveCluster) -> Result<Listing, Problem> {
    let mut listing = gather(engine, &nodes::inspect_servers(engine, live).await?).await?;
    let Some(edited) = with_edited_bucket(engine) else { return Ok(listing) };
    match in_bucket(&edited, live).await {
        Ok(files) => listing.add_edited_bucket(catalog::merge(&engine.cluster.name, files, Vec::new())),
        // An edit must not hold up the snapshots that the servers have made.
        Err(problem) => tracing::debug!(%problem, "the edited bucket cannot be listed"),
    }
    Ok(listing)
}

/// The engine as `cluster.yaml` has it, if that names another bucket than the servers have.
fn with_edited_bucket(engine: &Engine) -> Option<Engine> {
    let written = engine.written.as_deref().filter(|it| !it.cluster.snapshots.has_bucket_of(&engine.cluster.snapshots));
    written.map(|written| engine.working_from(written.clone()))
}

/// Saves a snapshot. With a bucket, one server saves into it. With none, each server saves its own, and the first
/// server's is returned.
pub async fn save(engine: &Engine, live: &LiveCluster) -> Result<Snapshot, Problem> {
    // Until it restarts, the server that has rotated the token refuses RKE2's own commands.
    let is_rotating =
        |it: &&Operation| it.is_committed && (it.rules().pending_token.is_some() || it.rules().spreads_server_token);
    if let Some(operation) = live.state.operation.as_ref().filter(is_rotating) {
        let problem = Problem::new(format!("`rke2w {}` is half done, so no snapshot was saved", operation.command()));
        return Err(problem.hint("run it again, which finishes it"));
    }
    let (inspected, in_bucket) =
        (nodes::inspect_servers(engine, live).await?, bucket(engine, &live.state, &live.inventory)?.is_some());
    let mut servers = inspected.working_servers().map(|(name, _)| name).collect_vec();
    let first = *servers.first().ok_or_else(|| no_working_server("saved"))?;
    if in_bucket {
        servers.truncate(1);
    }
    let idempotency_key = SystemRandom.idempotency_key("manual")?;
    let task = Task::SaveSnapshot { idempotency_key: idempotency_key.clone(), in_bucket };
    for server in servers {
        inspected.finish(server, &task, engine.cluster.timeouts.ready).await?;
    }

    let files = inspected.snapshot_files(first).await?;
    let saved = catalog::merge(&engine.cluster.name, Vec::new(), vec![(first.to_owned(), files)]);
    let saved = saved.into_iter().find(|snapshot| snapshot.series() == idempotency_key);
    let lost = || Problem::new(format!("{first} saved {idempotency_key}, but not in RKE2's usual folder of snapshots"));
    Ok(Snapshot { in_bucket, ..saved.ok_or_else(lost)? })
}

/// The on-demand snapshots that are older than the newest `rounds`.
pub fn surplus(engine: &Engine, snapshots: &[Snapshot], rounds: usize) -> Vec<Snapshot> {
    let renamed = engine.cluster.pools.iter().filter_map(|pool| match pool.rke2_config.get("etcd-snapshot-name") {
        Some(Rke2Value::Text(name)) => Some(name.as_str()),
        _ => None,
    });
    catalog::surplus(snapshots, &renamed.chain([SCHEDULED]).collect_vec(), rounds)
}

/// Has RKE2 delete the snapshots, so that it drops its records of them too. A second listing confirms that they are
/// gone.
pub(crate) async fn delete(engine: &Engine, live: &LiveCluster, to_delete: &[Snapshot]) -> Result<(), Problem> {
    let inspected = nodes::inspect_servers(engine, live).await?;
    let servers = inspected.working_servers().map(|(name, _)| name).collect_vec();
    let first = *servers.first().ok_or_else(|| no_working_server("deleted"))?;
    for server in servers {
        // Any server can delete from the bucket, but a local snapshot only from its own disk.
        let is_its = |it: &&Snapshot| (it.in_bucket && server == first) || it.on_servers.iter().any(|on| on == server);
        let names = to_delete.iter().filter(is_its).map(|snapshot| snapshot.name.clone()).collect_vec();
        if !names.is_empty() {
            inspected.finish(server, &Task::DeleteSnapshots(names), engine.cluster.timeouts.ready).await?;
        }
    }
    let left = list(engine, live).await?;
    match left.iter().map(|it| &it.name).filter(|name| to_delete.iter().any(|it| it.name == **name)).join(", ") {
        left if left.is_empty() => Ok(()),
        left => Err(Problem::new(format!("these snapshots are still there: {left}"))
            .hint("check that RKE2 runs on each server (`rke2w status`), and that its S3 key may delete")),
    }
}

pub(crate) async fn gather(engine: &Engine, inspected: &InspectedNodes<'_>) -> Result<Listing, Problem> {
    let bucket = bucket(engine, &inspected.live.state, &inspected.live.inventory)?;
    let ask = async |(name, _): (&NodeName, _)| Some((name.to_owned(), inspected.snapshot_files(name).await.ok()?));
    let (in_bucket, on_servers) =
        futures::join!(in_bucket(engine, inspected.live), join_all(inspected.servers().map(ask)));

    let on_servers = on_servers.into_iter().flatten().collect_vec();
    let servers = inspected.live.hosts.iter().filter(|host| host.role == Role::Server).map(|host| host.name.clone());
    Ok(Listing {
        has_bucket: bucket.is_some(),
        bucket_failure: in_bucket.as_ref().err().cloned(),
        silent_servers: servers.filter(|name| on_servers.iter().all(|(other, _)| other != name)).collect(),
        snapshots: catalog::merge(&engine.cluster.name, in_bucket.unwrap_or_default(), on_servers),
    })
}

async fn in_bucket(engine: &Engine, live: &LiveCluster) -> Result<Vec<SnapshotFile>, Problem> {
    let Some(bucket) = bucket(engine, &live.state, &live.inventory)? else { return Ok(Vec::new()) };
    let listing =
        async { engine.buckets.list(&bucket, &folder(engine, &live.state), &key_to_read(engine, &live.state)?).await };
    listing.await.map_err(|problem| problem.during(format!("cannot list the bucket {}", bucket.name)))
}

pub(crate) fn folder(engine: &Engine, State { owner, .. }: &State) -> String {
    snapshots::folder(engine.cluster.snapshots.folder.as_ref(), &owner.cluster_name, &owner.cluster_id)
}

/// The servers' own key may be one that only writes.
pub(crate) fn key_to_read(engine: &Engine, state: &State) -> Result<Credential, Problem> {
    bucket_key(engine, state, engine.cluster.snapshots.restore_key.as_ref())
}

pub(crate) fn bucket(engine: &Engine, state: &State, inventory: &Inventory) -> Result<Option<Bucket>, Problem> {
    match (&engine.cluster.snapshots.store, inventory.bucket().or(state.object_store.bucket.as_ref())) {
        (SnapshotStore::Users(bucket), _) => Ok(Some(snapshots::users_bucket(bucket))),
        (SnapshotStore::Cloud { .. }, Some(bucket)) => {
            let defaults = engine.provider.describe(Some(&state.site.region))?.defaults;
            snapshots::clouds_bucket(&defaults, state.pins.cloud_access.as_ref(), bucket).map(Some)
        }
        _ => Ok(None),
    }
}

/// The S3 key for the bucket: `preferred` if its secrets are available, or else the key that the servers use.
pub(crate) fn bucket_key(engine: &Engine, state: &State, preferred: Option<&S3Key>) -> Result<Credential, Problem> {
    let settings = &engine.cluster.snapshots;
    let at_hand = |key: &S3Key| {
        let (id, secret) = engine.secrets.get(&key.id).zip(engine.secrets.get(&key.secret))?;
        Some(Credential { id: id.expose().to_owned(), secret: secret.clone() })
    };
    let issued = state.object_store.key.as_ref().map(|key| key.credential.clone());
    let key = preferred.into_iter().chain(settings.supplied_key()).find_map(at_hand);
    key.or(issued.filter(|_| settings.supplied_key().is_none())).ok_or_else(|| {
        Problem::new("there is no key for it").hint("set the variables or files that `etcd_snapshots.s3` names")
    })
}

/// Finds the snapshot of this name, checks that there is a key to read it with, and reads which token opens it.
pub(crate) async fn find_to_restore(
    engine: &Engine,
    name: &str,
    environment: &dyn Environment,
) -> Result<TakenSnapshot, Problem> {
    let live = live::look_up(engine).await?;
    let listing = search(engine, &live).await?;
    // While a restore is half done, the newest snapshot may be one that it has saved itself.
    let begun = live.state.operation.as_ref().and_then(|it| it.restores.as_deref()).filter(|it| !it.starts_with("--"));
    let found = listing.find(begun.filter(|_| name == LATEST).unwrap_or(name))?;

    let edited = with_edited_bucket(engine).filter(|_| found.in_edited_bucket);
    let reader = edited.as_ref().unwrap_or(engine);
    // Without the key that can read, the restore would fail only once the servers are stopped.
    for key in reader.cluster.snapshots.restore_key.iter().filter(|_| found.in_bucket) {
        key.id.read(environment).and(key.secret.read(environment))?;
    }
    let data = match (found.on_servers.first(), bucket(reader, &live.state, &live.inventory)?) {
        (Some(server), _) => {
            let inspected = nodes::inspect_servers(engine, &live).await?;
            let inspect =
                async { inspected.nodes.inspect_etcd_data(&inspected.target(server)?, Some(&found.name)).await };
            inspect.await.map_err(|error| Problem::from(error).during(server))
        }
        (None, Some(bucket)) => {
            engine
                .buckets
                .inspect(&bucket, &folder(reader, &live.state), &found.name, &key_to_read(reader, &live.state)?)
                .await
        }
        (None, None) => Err(Problem::new("it is neither on a server nor in a bucket")),
    };
    let data = data.map_err(|problem| problem.during(format!("cannot read the snapshot {}", found.name)))?;
    let Snapshot { name, in_bucket, in_edited_bucket, taken, on_servers, .. } = found.clone();
    Ok(TakenSnapshot { choice: SnapshotChoice { name, in_bucket, in_edited_bucket }, taken, on_servers, data })
}

/// Where a server finds a snapshot that is to be restored.
pub(crate) fn source(
    engine: &Engine,
    state: &State,
    inventory: &Inventory,
    choice: SnapshotChoice,
) -> Result<SnapshotSource, Problem> {
    let SnapshotChoice { name, in_bucket: true, in_edited_bucket } = choice else {
        return Ok(SnapshotSource::Local(choice.name));
    };
    let edited = with_edited_bucket(engine).filter(|_| in_edited_bucket);
    let reader = edited.as_ref().unwrap_or(engine);
    // With no applied settings in the state, the bucket in the file may be an edit too.
    let is_users = matches!(reader.cluster.snapshots.store, SnapshotStore::Users(_));
    let is_named = in_edited_bucket || (state.applied.is_none() && is_users);
    let bucket = bucket(reader, state, inventory)?.filter(|_| is_named);
    let location = bucket.map(|bucket| snapshots::location(&bucket, &folder(reader, state))).unwrap_or_default();
    Ok(SnapshotSource::Bucket { name, key: key_to_read(reader, state).ok(), location })
}

impl InspectedNodes<'_> {
    async fn snapshot_files(&self, server: &str) -> Result<Vec<SnapshotFile>, Problem> {
        let list = async { self.nodes.list_snapshots(&self.target(server)?).await };
        list.await.map_err(|error| Problem::from(error).during(server))
    }
}

fn no_working_server(done: &str) -> Problem {
    Problem::new(format!("no server with a healthy etcd answers, so no snapshot was {done}")).hint("see `rke2w status`")
}
