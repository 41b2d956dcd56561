//! A cluster that exists, for the commands that only look at it or log in to it. Nothing here
//! takes the lock, saves the state or moves the public address.

use std::net::Ipv4Addr;

use itertools::Itertools;

use super::route::Routes;
use super::wait::insist;
use super::{Operator, observe};
use crate::blueprint::{Topology, WayIn};
use crate::cloud::{CatalogQuery, Cloud, Id, Inventory, Kind, LiveFlavor, Role};
use crate::node::{NodeError, Target};
use crate::problem::{Problem, nearest};
use crate::render::{kubeconfig, snapshots};
use crate::secret::Secret;
use crate::spec::SnapshotStore;
use crate::state::State;

/// What the state and the cloud say of a cluster.
pub struct Live {
    pub state: State,
    pub inventory: Inventory,
    pub topology: Topology,
    /// Where they go, as an `s3://` URL.
    pub snapshots: Option<String>,
    /// Servers first.
    pub hosts: Vec<Host>,
}

/// A node that has a machine.
pub struct Host {
    pub name: String,
    pub role: Role,
    /// None once `cluster.yaml` no longer has the node.
    pub pool: Option<String>,
    pub user: String,
    pub machine: Id,
    pub address: Option<Ipv4Addr>,
    pub public_address: Option<Ipv4Addr>,
}

impl Operator {
    pub async fn look_up(&self) -> Result<Live, Problem> {
        let state = self.load_state()?.ok_or_else(|| self.no_state())?;
        let inventory = observe::cloud(self, Some(&state), &observe::loans(self, Some(&state)).await?).await?.inventory;
        Ok(self.live(state, inventory))
    }

    pub(super) fn live(&self, state: State, inventory: Inventory) -> Live {
        let topology = Topology::of(&self.cluster, state.pins.front, state.pins.public_machines);
        let written = self.cluster.nodes().map(|(name, pool)| (name, Some(pool.name.clone())));
        let names = written.chain(state.nodes.keys().map(|name| (name.clone(), None)));
        let hosts = names.unique_by(|(name, _)| name.clone()).filter_map(|(name, pool)| {
            let record = state.nodes.get(&name)?;
            let machine = inventory.id(&Kind::Machine.key(&name))?.clone();
            let address = inventory.ip(&Kind::Interface.key(&name));
            let public_address =
                inventory.ip(&topology.public_key(&name)).or(address.filter(|_| self.cluster.network.is_public()));
            Some(Host { name, role: record.role, pool, user: record.user.clone(), machine, address, public_address })
        });
        let hosts = hosts.sorted_by_key(|host| host.role).collect();
        let snapshots = self.snapshots_url(&state);
        Live { state, inventory, topology, snapshots, hosts }
    }

    fn snapshots_url(&self, state: &State) -> Option<String> {
        let (settings, owner) = (&self.cluster.snapshots, &state.owner);
        let bucket = match &settings.store {
            SnapshotStore::Servers => return None,
            SnapshotStore::Cloud { .. } => &state.object_store.bucket.as_ref()?.name,
            SnapshotStore::Users(bucket) => &bucket.name,
        };
        let folder = snapshots::folder(settings.folder.as_ref(), &owner.cluster_name, &owner.cluster_id);
        Some(format!("s3://{bucket}/{folder}"))
    }

    /// The admin kubeconfig of the first server that gives it, as the user needs it.
    pub async fn fetch_kubeconfig(&self, live: &Live) -> Result<Secret, Problem> {
        let unfinished = || Problem::new("the cluster is not finished").hint("run `rke2w apply`");
        let address = live.state.ca().and(live.api()).ok_or_else(unfinished)?;
        let nodes = (self.dial)(&live.state.client_key)?;

        let mut failure = unfinished();
        for server in live.state.members() {
            let read = async { nodes.read_kubeconfig(&live.routes().target(server)?).await };
            match read.await {
                Ok(admin) => return kubeconfig::for_user(&admin, &self.cluster.name, address),
                Err(error @ (NodeError::Unreachable(_) | NodeError::Failed { .. })) => {
                    failure = Problem::from(error).during(server).during("no server gave its kubeconfig");
                }
                Err(error) => return Err(Problem::from(error).during(server)),
            }
        }
        Err(failure)
    }
}

impl Live {
    pub fn api(&self) -> Option<Ipv4Addr> {
        self.topology.api(Some(&self.state), &self.inventory)
    }

    pub fn bastion(&self) -> Option<Ipv4Addr> {
        match &self.topology.way_in {
            WayIn::Bastion { address, .. } => self.inventory.ip(address),
            _ => None,
        }
    }

    pub(super) fn routes(&self) -> Routes<'_> {
        Routes { topology: &self.topology, state: &self.state, inventory: &self.inventory, answering: None }
    }

    /// Finds a node by its name, with or without the cluster's in front.
    pub fn host(&self, name: &str) -> Result<&Host, Problem> {
        let in_full = format!("{}-{name}", self.state.owner.cluster_name);
        let named = |name: &str| self.hosts.iter().find(|host| host.name == name);
        named(name).or_else(|| named(&in_full)).ok_or_else(|| {
            let guess = nearest(name, self.hosts.iter().map(|host| host.name.as_str()));
            let guess = guess.map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
            Problem::new(format!("the cluster has no machine `{name}`"))
                .hint(format!("{guess}`rke2w output` lists them"))
        })
    }

    pub fn target(&self, node: &str) -> Result<Target, Problem> {
        self.routes()
            .target(node)
            .map_err(|error| Problem::new(error).during(format!("there is no way to {node}")).hint("run `rke2w apply`"))
    }
}

/// The flavors that a project has. It takes no cluster.
pub async fn read_flavors(cloud: &dyn Cloud, names: &[String]) -> Result<Vec<LiveFlavor>, Problem> {
    let query = CatalogQuery { flavors: names.to_vec(), ..CatalogQuery::default() };
    let catalog = insist(async || cloud.read_catalog(&query).await).await;
    Ok(catalog.map_err(|problem| problem.during("cannot read the catalog"))?.flavors)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Model, Silence};
    use crate::plan::Scope;
    use crate::state::{HostKey, generate_key_pair};

    const FILE: &str = "name: demo
access: { ssh: [198.51.100.0/24] }
servers: [{ name: server, count: 3, flavor: a2-ram4-disk0, boot_volume: { size: 6 } }]
agents: [{ name: pool, flavor: a2-ram4-disk0, boot_volume: { size: 6 } }]
";

    async fn built(scope: Scope) -> (Arc<Model>, Operator) {
        let model = Model::new();
        let operator = model.operator(FILE, scope);
        operator.apply(operator.propose().await.unwrap(), &Silence).await.unwrap();
        model.world().changes.clear();
        (model, operator)
    }

    #[tokio::test(start_paused = true)]
    async fn fetches_what_apply_wrote_and_changes_nothing() {
        let (model, operator) = built(Scope::Cluster).await;
        let fetched = operator.fetch_kubeconfig(&operator.look_up().await.unwrap()).await.unwrap();
        assert_eq!(fetched.expose(), std::fs::read_to_string(&operator.kubeconfig).unwrap());
        assert_eq!(model.world().changes, [""; 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn passes_over_a_lost_server_but_not_over_a_wrong_host_key() {
        let (model, operator) = built(Scope::Cluster).await;
        let mut live = operator.look_up().await.unwrap();
        live.inventory.remove(&Kind::Interface.key("demo-server-1"));
        operator.fetch_kubeconfig(&live).await.unwrap();

        let other = HostKey::Own(generate_key_pair().unwrap().public);
        model.world().state.as_mut().unwrap().nodes.get_mut("demo-server-1").unwrap().host_key = other;
        let refusal = operator.fetch_kubeconfig(&operator.look_up().await.unwrap()).await.unwrap_err();
        assert!(refusal.message.contains("host key"), "{refusal}");
    }

    #[tokio::test(start_paused = true)]
    async fn bare_machines_have_names_and_no_kubeconfig() {
        let (_model, operator) = built(Scope::MachinesOnly).await;
        let live = operator.look_up().await.unwrap();
        assert_eq!(operator.fetch_kubeconfig(&live).await.unwrap_err().message, "the cluster is not finished");
        assert_eq!(live.host("server-2").unwrap().name, "demo-server-2");
        assert!(live.host("demo-pol-1").err().unwrap().hint.unwrap().contains("`demo-pool-1`"));
    }
}
