//! The steps on cloud resources, and what the state must hold before and after each.

use ipnet::Ipv4Net;

use super::progress::Note;
use super::run::Run;
use crate::blueprint::{Blueprint, Node, kept_interface, keys};
use crate::cloud::{InterfaceSpec, Key, Kind, Resource, Spec, UserData};
use crate::plan::reconciled;
use crate::problem::Problem;
use crate::render::{firewall, first_boot};
use crate::state::{BastionRecord, HostKey, NodeRecord, State, StoredCredential, generate_key_pair};

impl Run<'_> {
    pub async fn create(&self, key: &Key, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        let mut spec = self.resolve(planned)?;
        match &mut spec {
            Spec::Credential => return self.issue_credential(key, note).await,
            Spec::BucketKey(_) => return self.issue_bucket_key(key, note).await,
            Spec::Bucket => return self.make_bucket(key, note).await,
            Spec::Machine(machine) => machine.user_data = self.register(&key.name).await?,
            Spec::Interface(interface) => self.allow_vip(key, interface),
            _ => {}
        }
        if let (true, Spec::Interface(interface)) = (self.blueprint.keeps(key.kind), &spec) {
            let assigned = self.blueprint.assign_address(interface.clone(), &self.inventory())?;
            return self.keep_interface(key, assigned).await;
        }
        let resource = self.resources.create(key, &spec, note).await?;
        self.settle(resource, planned, note).await?;
        match key.kind {
            // Its root disk is new, which ends a rebuild that was cut short with the old machine gone.
            Kind::Machine => self.keeper.save_record(&key.name, |record| record.rebuild = None).await,
            _ => Ok(()),
        }
    }

    pub async fn update(&self, key: &Key, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        let (current, target) = (self.existing(key)?, self.target_of(planned)?);
        if let (true, Spec::Interface(interface)) = (self.blueprint.keeps(key.kind), target(&current)) {
            return self.keep_interface(key, interface).await;
        }
        let is_borrowed = self.inventory().is_borrowed(key);
        let resource = match is_borrowed {
            true => self.resources.attach(&current, &target(&current), note).await?,
            false => self.resources.update(&current, target, note).await?,
        };
        if key.kind == Kind::Address {
            self.nodes.disconnect().await;
        }
        self.settle(resource, planned, note).await
    }

    async fn keep_interface(&self, key: &Key, interface: InterfaceSpec) -> Result<(), Problem> {
        // First, so that no other step takes its address during the save.
        self.remember(kept_interface(&key.name, interface.clone()));
        self.keeper.save_with_others(|state| _ = state.interfaces.insert(key.name.clone(), interface)).await
    }

    pub async fn settle(&self, resource: Resource, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        self.remember(self.resources.settle(resource, self.target_of(planned)?, note).await?);
        Ok(())
    }

    pub async fn detach(&self, address: &Resource, note: Note<'_>) -> Result<(), Problem> {
        self.remember(self.resources.detach(address, note).await?);
        Ok(())
    }

    pub async fn delete(&self, resource: &Resource, note: Note<'_>) -> Result<(), Problem> {
        let is_in_use =
            |it: &StoredCredential| it.issued_to.as_ref().is_some_and(|holder| holder.resource == resource.id);
        if self.state().object_store.key.as_ref().is_some_and(is_in_use) {
            // A key whose successor was refused stays.
            if self.state().stage().is_some() {
                return Ok(());
            }
            // It is forgotten first, so that no later run gives the servers a key that is revoked.
            self.keeper.save(|state| state.object_store.key = None)?;
        }
        match self.blueprint.keeps(resource.spec.kind()) {
            true => self.keeper.save_with_others(|state| _ = state.interfaces.remove(&resource.name)).await?,
            false => self.resources.delete(resource, note).await?,
        }
        self.forget(resource);
        // A member is one until it has been retired and forgotten.
        let is_member = |state: &State| {
            state.nodes.get(&resource.name).is_some_and(|it| it.retired) || outlives_machine(state, &resource.name)
        };
        if resource.spec.kind() == Kind::Machine && !is_member(&self.state()) {
            self.keeper.save_with_others(|state| _ = state.nodes.remove(&resource.name)).await?;
        }
        Ok(())
    }

    /// What a resource is to become, given what it is.
    fn target_of(&self, planned: &Spec<Key>) -> Result<impl Fn(&Resource) -> Spec, Problem> {
        let spec = self.resolve(planned)?;
        Ok(move |current: &Resource| reconciled(spec.clone(), current, &self.inventory(), &self.blueprint.pins.ever))
    }

    /// On an existing network the cloud chooses the VIP, so the plan could not name it.
    fn allow_vip(&self, key: &Key, interface: &mut InterfaceSpec) {
        if interface.filtered && self.blueprint.servers().any(|server| server.name == key.name) {
            let vip = self.inventory().ip(&keys::vip());
            interface.shared_addresses.extend(vip.map(|vip| ipnet::IpNet::from(Ipv4Net::from(vip))));
        }
    }

    pub fn existing(&self, key: &Key) -> Result<Resource, Problem> {
        self.inventory().get(key).cloned().ok_or_else(|| missing(key))
    }

    fn resolve(&self, planned: &Spec<Key>) -> Result<Spec, Problem> {
        self.inventory().resolve(planned).map_err(|key| missing(&key))
    }

    /// Saves a new machine's host key, and renders the user-data that holds it.
    pub async fn register(&self, name: &str) -> Result<UserData, Problem> {
        let machine = match self.blueprint.bastion.as_ref().filter(|bastion| bastion.name == name) {
            Some(bastion) => self.register_bastion(bastion).map(|()| bastion)?,
            None => {
                let node = self.node(name)?;
                self.register_node(node).await.map(|()| node)?
            }
        };
        first_boot::compress(&self.render(|renderer| renderer.machine_user_data(machine)?.complete())?)
    }

    /// A new bastion keeps the host key of the one before it, which users have pinned.
    fn register_bastion(&self, bastion: &Node) -> Result<(), Problem> {
        let earlier = self.state().bastion.as_ref().map(|record| record.host_key.clone());
        let record = BastionRecord {
            user: bastion.template.user.clone(),
            host_key: earlier.map_or_else(generate_key_pair, Ok)?,
            built_with: self.blueprint.bastion_build(bastion, &self.state()),
        };
        self.keeper.save(|state| state.bastion = Some(record))
    }

    async fn register_node(&self, node: &Node) -> Result<(), Problem> {
        // A key that an interrupted run sent stays valid, in case its machine turns up after all.
        let sent = self.state().nodes.get(&node.name).map(|record| record.host_key.clone());
        let host_key = match sent {
            Some(key @ HostKey::SingleUse(_)) => key,
            _ => HostKey::SingleUse(generate_key_pair()?),
        };
        let mut record = self.blueprint.record(node, host_key);
        let register = |state: &mut State| {
            if let Some(old) = state.nodes.get(&node.name).filter(|_| outlives_machine(state, &node.name)).cloned() {
                // Its volumes are the old ones, and no larger than they were. Fixed ones are as wanted, or new.
                record
                    .sizes
                    .iter_mut()
                    .filter(|_| !node.template.has_fixed_disks)
                    .for_each(|(name, size)| *size = old.sizes.get(name).map_or(*size, |old| *old.min(size)));
                let NodeRecord { labels, taints, rebuild, enrolled_with, .. } = old;
                record = NodeRecord { labels, taints, rebuild, enrolled_with, ..record };
            }
            state.nodes.insert(node.name.clone(), record);
        };
        self.keeper.save_with_others(register).await
    }
}

/// A server's membership is on its volume.
fn outlives_machine(state: &State, node: &str) -> bool {
    state.ca().is_some() && state.members().any(|member| member == node)
}

fn missing(key: &Key) -> Problem {
    Problem::new(format!("the {key} does not exist")).hint("run `rke2w apply` again")
}

impl Blueprint {
    /// That of a machine that is made now.
    pub(super) fn record(&self, node: &Node, host_key: HostKey) -> NodeRecord {
        NodeRecord {
            role: node.role(),
            user: node.template.user.clone(),
            host_key,
            authorized_keys: node.template.authorized_keys.clone(),
            built_with: node.build(),
            image: node.template.image_id.clone(),
            zone: node.zone.clone(),
            rke2_version: node.template.rke2_version,
            sizes: node.sizes(),
            labels: Default::default(),
            taints: Default::default(),
            cordoned: false,
            retired: false,
            rebuild: None,
            first_admits: firewall::operators(self, node.role()),
            enrolled_with: None,
        }
    }
}
