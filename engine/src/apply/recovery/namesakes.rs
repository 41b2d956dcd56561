//! The clusters that the cloud has under the file's name, and the state does not know.

use futures::future::try_join_all;
use itertools::Itertools;

use crate::apply::{Operator, observe};
use crate::blueprint::{Blueprint, Inquiry, keys};
use crate::cloud::{Id, Inventory, Kind, Owner, Resource};
use crate::problem::{Findings, Problem};
use crate::state::State;

/// What the cloud and `cluster.yaml` alone tell of a cluster.
pub(in crate::apply) struct Outline {
    /// Its secrets are made up, so it is never saved.
    pub state: State,
    pub blueprint: Blueprint,
    pub inventory: Inventory,
}

impl Outline {
    /// A cluster that was destroyed leaves no more than its snapshots, and logins that are another user's.
    fn is_standing(&self) -> bool {
        self.inventory.iter().any(|it| it.spec.kind() != Kind::Credential && !it.spec.kind().is_for_snapshots())
    }

    fn summary(&self) -> String {
        let machines = self.inventory.of_kind(Kind::Machine).count();
        let parts = match (self.is_standing(), machines) {
            (false, _) => "only its snapshots".to_owned(),
            (true, 0) => "no machine".to_owned(),
            (true, 1) => "1 machine".to_owned(),
            (true, count) => format!("{count} machines"),
        };
        let address = self.blueprint.topology.api_key().and_then(|key| self.inventory.ip(&key));
        format!(
            "{}: {parts}{}",
            self.state.owner.cluster_id,
            address.map(|ip| format!(", at {ip}")).unwrap_or_default()
        )
    }
}

impl Operator {
    /// With no state, `apply` would build a second cluster beside the one that is meant.
    pub(in crate::apply) async fn refuse_second_cluster(&self) -> Result<(), Problem> {
        let standing = self.namesakes().await?.into_iter().filter(Outline::is_standing).collect_vec();
        if standing.is_empty() {
            let hint = "a cluster cannot be renamed: set `name` back, or pass --new-cluster for a second";
            return self.hint_at_renaming().map_or(Ok(()), |problem| Err(problem.hint(hint)));
        }
        Err(self.listing(&standing).hint(
            "`rke2w recover --cluster-id ID` brings its state back; to build another beside it, pass --new-cluster",
        ))
    }

    /// With no state, `destroy` would report success while the cluster runs on.
    pub async fn refuse_destroy_by_name(&self) -> Result<(), Problem> {
        let found = self.namesakes().await?;
        if found.iter().any(Outline::is_standing) { Err(self.choice(&found, "destroy")) } else { Ok(()) }
    }

    pub(super) async fn ask_for_cluster_id(&self, command: &str) -> Result<Problem, Problem> {
        Ok(self.choice(&self.namesakes().await?, command))
    }

    fn choice(&self, found: &[Outline], command: &str) -> Problem {
        match found {
            [] => Problem::new(format!("the project has no cluster named {}", self.cluster.name))
                .hint("check the file's `name` and `region`, and the login"),
            _ => self.listing(found).hint(format!("a name is not enough: run `rke2w {command} --cluster-id ID`")),
        }
    }

    fn listing(&self, found: &[Outline]) -> Problem {
        Problem::new(format!("the project has a cluster named {}, and its state is not here", self.cluster.name))
            .evidence(found.iter().map(Outline::summary).join("\n"))
    }

    /// The ID must be of a cluster of the file's name, or one file could delete another's cluster.
    pub(in crate::apply) async fn outline_of(&self, cluster_id: &str) -> Result<Outline, Problem> {
        let is_listed = self.namesake_ids().await?.iter().any(|id| id == cluster_id);
        let is_well_formed = cluster_id.len() == 12 && cluster_id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_well_formed {
            let outline = self.outline(cluster_id).await?;
            // A `destroy` that was interrupted may have left only what no listing by name shows.
            let has = |kind| outline.inventory.of_kind(kind).next().is_some();
            let is_of_the_file = |volume: &Resource| {
                let pool = keys::machine_of(&volume.key()).and_then(|node| Some(node.rsplit_once('-')?.0.to_owned()));
                self.cluster.pools.iter().any(|it| Some(format!("{}-{}", self.cluster.name, it.name)) == pool)
            };
            let is_remnant = !has(Kind::Machine)
                && !has(Kind::Bucket)
                && outline.inventory.of_kind(Kind::Volume).all(is_of_the_file);
            if outline.inventory.iter().next().is_some() && (is_listed || is_remnant) {
                return Ok(outline);
            }
        }
        let others = self.namesakes().await?.iter().map(Outline::summary).join("\n");
        let problem = Problem::new(format!("no cluster named {} has the ID `{cluster_id}`", self.cluster.name));
        Err(problem.evidence(others).hint("check the ID, the file's `name` and `region`, and the login"))
    }

    async fn namesakes(&self) -> Result<Vec<Outline>, Problem> {
        let retired = self.retired()?;
        let mut ids = self.namesake_ids().await?;
        ids.retain(|id| retired.iter().all(|state| state.owner.cluster_id != *id));
        let outlines = try_join_all(ids.iter().map(|id| self.outline(id))).await?;
        Ok(outlines.into_iter().filter(|outline| outline.inventory.iter().next().is_some()).collect())
    }

    async fn namesake_ids(&self) -> Result<Vec<String>, Problem> {
        let ids =
            observe::read(self, "the project's clusters", async || self.cloud.list_clusters(&self.cluster.name).await);
        Ok(ids.await?.into_iter().map(|Id(id)| id).sorted().dedup().collect())
    }

    async fn outline(&self, cluster_id: &str) -> Result<Outline, Problem> {
        let found = observe::loans(self, None).await?;
        let account = observe::account(self, None, found.clone(), Inquiry::Full).await?;
        // What would keep a new cluster from being built, such as an image that is gone, is no matter here.
        let blueprint =
            Blueprint::settle(&self.cluster, &*self.knowledge, Some(account), None, &mut Findings::default())?;

        let owner = Owner { cluster_id: cluster_id.to_owned(), cluster_name: self.cluster.name.clone() };
        let mut state = State { owner, ..State::generate(&self.cluster.name, self.site(), blueprint.pins.clone())? };
        // An earlier file may have asked for more than this one.
        state.pins.ever.kinds.extend(self.cloud.identity().services.optional_kinds());
        let inventory = observe::cloud(self, Some(&state), &found).await?.inventory;
        Ok(Outline { state, blueprint, inventory })
    }
}
