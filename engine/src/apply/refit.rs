//! Changing a machine in place.

use super::progress::Note;
use super::run::Run;
use super::wait::until;
use crate::blueprint::Node;
use crate::cloud::{self, CloudError, Detail, ErrorKind, Id, Key, Rebuild, Spec};
use crate::plan::Refit;
use crate::problem::Problem;
use crate::state::generate_mark;

impl Run<'_> {
    pub async fn refit(&self, node: &Node, how: &Refit, note: Note<'_>) -> Result<(), Problem> {
        match how {
            Refit::GrowBootVolume(size) => {
                Ok(self.see_through(node, &cloud::Refit::GrowBootVolume(*size), "", note).await??)
            }
            Refit::Resize => {
                self.see_through(node, &cloud::Refit::Resize(Id(node.template.flavor_id.clone())), "", note).await??;
                let flavor = node.template.pool.flavor.clone();
                self.keeper
                    .save_record(&node.name, |record| _ = record.built_with.insert("flavor".to_owned(), flavor))
                    .await
            }
            Refit::Rebuild(spec) => self.rebuild(node, spec, note).await,
        }
    }

    /// For a machine that has booted from it.
    pub async fn discard_user_data(&self, node: &Node, note: Note<'_>) -> Result<(), Problem> {
        let machine = self.inventory().get(&node.machine()).cloned();
        if let Some(machine) = machine.filter(|machine| machine.detail == Detail::HoldsUserData) {
            self.drive(&machine.id, &cloud::Refit::DiscardUserData, "", note).await??;
            self.remember(cloud::Resource { detail: Detail::None, ..machine });
        }
        Ok(())
    }

    async fn rebuild(&self, node: &Node, spec: &Spec<Key>, note: Note<'_>) -> Result<(), Problem> {
        let begun = self
            .state()
            .nodes
            .get(&node.name)
            .filter(|it| it.built_with == node.build())
            .and_then(|it| it.rebuild.clone());
        let mark = begun.map_or_else(|| generate_mark("rebuild"), Ok)?;
        // First, so that no run takes the machine for finished once its record is that of the new one.
        self.keeper.save_record(&node.name, |record| record.rebuild = Some(mark.clone())).await?;
        let rebuild = Rebuild { image: node.template.image_id.clone(), user_data: self.register(&node.name).await? };
        if self.see_through(node, &cloud::Refit::Rebuild(rebuild), &mark, note).await?.is_err() {
            self.delete(&self.existing(&node.machine())?, note).await?;
            self.create(&node.machine(), spec, note).await?;
        }
        self.keeper.save_record(&node.name, |record| record.rebuild = None).await
    }

    /// The inner error is the cloud's word that it cannot do this.
    async fn see_through(
        &self,
        node: &Node,
        refit: &cloud::Refit,
        mark: &str,
        note: Note<'_>,
    ) -> Result<Result<(), CloudError>, Problem> {
        let machine = self.existing(&node.machine())?;
        let result = self.drive(&machine.id, refit, mark, note).await?;
        self.nodes.disconnect().await;
        self.resources.look_again(&machine, note).await?.into_iter().for_each(|machine| self.remember(machine));
        Ok(result)
    }

    async fn drive(
        &self,
        machine: &Id,
        refit: &cloud::Refit,
        mark: &str,
        note: Note<'_>,
    ) -> Result<Result<(), CloudError>, Problem> {
        until(self.timeouts.cloud, note, async || match self.operator.cloud.refit(machine, refit, mark).await {
            Ok(true) => Ok(Ok(())),
            Ok(false) => Err(super::wait::Setback::not_yet("the cloud is working on it")),
            Err(refusal @ CloudError { kind: ErrorKind::Invalid, .. }) => Ok(Err(refusal)),
            Err(error) => Err(error.into()),
        })
        .await
    }
}
