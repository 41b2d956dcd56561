//! The steps on cloud resources, and what the state must hold before and after each.

use super::progress::Note;
use super::run::Run;
use crate::blueprint::Node;
use crate::cloud::{Credential, Detail, Key, Kind, Resource, Spec, UserData};
use crate::node::Digest;
use crate::plan::reconciled;
use crate::problem::Problem;
use crate::render::{firewall, first_boot};
use crate::state::{Holder, HostKey, NodeRecord, StoredCredential, generate_key_pair};

impl Run<'_> {
    pub async fn create(&self, key: &Key, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        let mut spec = self.resolve(planned)?;
        match &mut spec {
            Spec::Credential => return self.issue_credential(key, note).await,
            Spec::Machine(machine) => machine.user_data = self.register(self.node(&key.name)?)?,
            _ => {}
        }
        let resource = self.resources.create(key, &spec, note).await?;
        self.settle(resource, planned, note).await
    }

    pub async fn update(&self, key: &Key, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        let spec = self.resolve(planned)?;
        let target = |current: &Resource| reconciled(spec.clone(), current, &self.inventory());
        let resource = self.resources.update(&self.existing(key)?, target, note).await?;
        if key.kind == Kind::Address {
            self.nodes.disconnect().await;
        }
        self.settle(resource, planned, note).await
    }

    pub async fn settle(&self, resource: Resource, planned: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        self.remember(self.resources.settle(resource, &self.resolve(planned)?, note).await?);
        Ok(())
    }

    pub async fn delete(&self, resource: &Resource, note: Note<'_>) -> Result<(), Problem> {
        self.resources.delete(resource, note).await?;
        self.forget(resource);
        match resource.spec.kind() {
            Kind::Machine => self.save(|state| _ = state.nodes.remove(&resource.name)),
            _ => Ok(()),
        }
    }

    pub fn existing(&self, key: &Key) -> Result<Resource, Problem> {
        self.inventory().get(key).cloned().ok_or_else(|| missing(key))
    }

    fn resolve(&self, planned: &Spec<Key>) -> Result<Spec, Problem> {
        self.inventory().resolve(planned).map_err(|key| missing(&key))
    }

    /// Saves a new machine's host key, and renders the user-data that holds it.
    fn register(&self, node: &Node) -> Result<UserData, Problem> {
        // A key that an interrupted run sent stays valid, in case its machine turns up after all.
        let sent = self.state().nodes.get(&node.name).map(|record| record.host_key.clone());
        let host_key = match sent {
            Some(key @ HostKey::SingleUse(_)) => key,
            _ => HostKey::SingleUse(generate_key_pair()?),
        };
        let record = NodeRecord {
            role: node.role(),
            user: node.template.user.clone(),
            host_key,
            authorized_keys: self.blueprint.cluster.authorized_keys.clone(),
            built_with: node.build(),
            first_firewall: Digest::of(firewall::host_rules(self.blueprint, node.role())),
            enrolled_with: None,
        };
        self.save(|state| _ = state.nodes.insert(node.name.clone(), record))?;
        first_boot::compress(&self.render(|renderer| renderer.user_data(node)?.complete())?)
    }

    async fn issue_credential(&self, key: &Key, note: Note<'_>) -> Result<(), Problem> {
        const TRIES: usize = 3;
        let own_instead = "use a login that may make application credentials, or supply one as `cloud_credential`";
        for _ in 0..TRIES {
            let made = self
                .resources
                .create(key, &Spec::Credential, note)
                .await
                .map_err(|problem| problem.hint(own_instead))?;
            // The secret is told only once, so a credential whose reply was lost is of no use.
            let Detail::Secret(secret) = made.detail else {
                self.resources.delete(&made, note).await?;
                continue;
            };
            let user = self.operator.cloud.identity();
            let holder =
                Holder { user_id: user.user_id.clone(), user_name: user.user_name.clone(), resource: made.id.clone() };
            let stored = StoredCredential { credential: Credential { id: made.id.0, secret }, issued_to: Some(holder) };
            return self.save(|state| state.credential = Some(stored));
        }
        Err(Problem::new(format!("the cloud's reply was lost {TRIES} times")).hint("run `rke2w apply` again"))
    }
}

fn missing(key: &Key) -> Problem {
    Problem::new(format!("the {key} does not exist")).hint("run `rke2w apply` again")
}
