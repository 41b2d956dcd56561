//! What the steps of one `apply` share.

use std::cell::{Ref, RefCell};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::Operator;
use super::keeper::Keeper;
use super::progress::Note;
use super::resources::Resources;
use super::route::Routes;
use crate::blueprint::{Blueprint, CredentialSource, Node};
use crate::cloud::{Inventory, Resource};
use crate::node::{NodeError, Nodes, Target};
use crate::plan::{Action, BEFORE_RESTORE, Observation};
use crate::problem::Problem;
use crate::render::Renderer;
use crate::spec::Timeouts;
use crate::state::{State, StoredCredential};

/// Steps only wait for the network, so they share one task, and its cells need no locks.
pub(super) struct Run<'a> {
    pub operator: &'a Operator,
    pub blueprint: &'a Blueprint,
    pub timeouts: Timeouts,
    pub resources: Resources<'a>,
    pub keeper: Keeper<'a>,
    pub nodes: Arc<dyn Nodes>,
    /// Held while a server restarts.
    pub restart_turn: tokio::sync::Mutex<()>,
    pub warnings: RefCell<Vec<Problem>>,
    /// A server had healthy etcd when the plan was made.
    pub had_quorum: bool,
    /// A server that answered when the plan was made.
    answering: Option<String>,
    inventory: RefCell<Inventory>,
}

impl<'a> Run<'a> {
    /// Saves the state, so that whatever is made from now on can be found again.
    pub fn begin(
        operator: &'a Operator,
        blueprint: &'a Blueprint,
        mut state: State,
        seen: Observation,
    ) -> Result<Self, Problem> {
        let earlier = std::mem::replace(&mut state.pins, blueprint.pins.clone());
        if state.has_tentative_restore() {
            (state.pins.rke2_version, state.pins.addon_versions) = (earlier.rke2_version, earlier.addon_versions);
        }
        if let CredentialSource::Login(credential) = &blueprint.credential {
            state.credential = Some(StoredCredential { credential: credential.clone(), issued_to: None });
        }
        if state.object_store.refusal.is_none() {
            state.object_store.note_bucket(seen.inventory.bucket());
        }
        let timeouts = operator.cluster.timeouts;
        let answering = blueprint.topology.doors(&state).find(|server| seen.facts(server).is_some()).map(str::to_owned);
        Ok(Self {
            operator,
            blueprint,
            timeouts,
            resources: Resources::new(&*operator.cloud, state.owner.clone(), timeouts.cloud),
            nodes: (operator.dial)(&state.client_key)?,
            restart_turn: tokio::sync::Mutex::default(),
            warnings: RefCell::default(),
            had_quorum: seen.has_quorum(),
            answering,
            keeper: Keeper::begin(&*operator.store, state)?,
            inventory: seen.inventory.into(),
        })
    }

    pub async fn perform(&self, action: &Action, note: Note<'_>) -> Result<(), Problem> {
        match action {
            Action::Create { key, spec } => self.create(key, spec, note).await,
            Action::Update { key, spec, .. } => self.update(key, spec, note).await,
            Action::Await { key, spec } => self.settle(self.existing(key)?, spec, note).await,
            Action::Delete { resource, .. } => self.delete(resource, note).await,
            Action::Detach(address) => self.detach(address, note).await,
            Action::Sweep(leftover) => {
                let owner = self.state().owner.clone();
                self.operator.sweep(&owner, leftover, note).await
            }
            Action::FindWayIn => self.find_way_in(note).await,
            Action::Reach(node) => self.reach(self.node(node)?, note).await,
            Action::Prepare(node) => self.prepare(self.node(node)?, note).await,
            Action::Found(node) => self.found(self.node(node)?, note).await,
            Action::AwaitEndpoint(_) => self.await_endpoint(note).await,
            Action::Join(node) | Action::Resume(node) | Action::Restart { node, .. } => {
                self.join(self.node(node)?, note).await
            }
            Action::Push { node, .. } => self.configure(self.node(node)?, note).await,
            Action::Upgrade(node) => self.upgrade(self.node(node)?, note).await,
            Action::Reboot { node, mark } => self.reboot(self.node(node)?, mark, note).await,
            Action::Renew { node, mark } => self.renew(self.node(node)?, mark, note).await,
            Action::Reset(node) => self.reset(self.node(node)?, note).await,
            Action::Refit { node, how } => self.refit(self.node(node)?, how, note).await,
            Action::Drain(node) => self.drain(node, note).await,
            Action::Retire(node) => self.retire(node, note).await,
            Action::Snapshot(purpose) if purpose == BEFORE_RESTORE => self.snapshot_before_restore(note).await,
            Action::Snapshot(purpose) => self.snapshot(purpose, note).await,
            Action::Do { node, task } => self.run_on(node, task, note).await,
            Action::Ask(task) => self.ask(task, note).await,
            Action::Advance(_) => self.advance(note).await,
            Action::AwaitReady(nodes) => self.await_ready(nodes, note).await,
            Action::AwaitManifests => self.await_manifests(note).await,
            Action::Withdraw { node, .. } => self.withdraw(self.node(node)?, note).await,
            Action::WriteKubeconfig => self.write_kubeconfig(note).await,
        }
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.keeper.state()
    }

    pub fn inventory(&self) -> Ref<'_, Inventory> {
        self.inventory.borrow()
    }

    pub fn remember(&self, resource: Resource) {
        self.inventory.borrow_mut().put(resource);
    }

    pub fn forget(&self, resource: &Resource) {
        self.inventory.borrow_mut().remove(&resource.key());
    }

    pub fn render<T>(&self, render: impl FnOnce(&Renderer) -> Result<T, Problem>) -> Result<T, Problem> {
        render(&Renderer::new(self.blueprint, &*self.operator.knowledge, Some(&self.state()), &self.inventory())?)
    }

    /// Made anew for each attempt, as host keys change during a run.
    pub fn target(&self, node: &str) -> Result<Target, NodeError> {
        self.route(|routes| routes.target(node))
    }

    pub fn supervisor(&self) -> Result<SocketAddr, NodeError> {
        self.route(|routes| routes.supervisor())
    }

    fn route<T>(&self, find: impl FnOnce(Routes) -> T) -> T {
        let (topology, answering) = (&self.blueprint.topology, self.answering.as_deref());
        find(Routes { topology, answering, state: &self.state(), inventory: &self.inventory() })
    }

    pub fn api(&self) -> Option<Ipv4Addr> {
        self.blueprint.topology.api(Some(&self.state()), &self.inventory())
    }

    pub fn node(&self, name: &str) -> Result<&'a Node, Problem> {
        self.blueprint
            .node(name)
            .ok_or_else(|| Problem::new(format!("the plan names {name}, which is no node of the cluster")))
    }
}
