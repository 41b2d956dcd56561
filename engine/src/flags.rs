//! The flags that several commands share.

use std::net::IpAddr;

use ipnet::IpNet;
use rke2w_core::plan::{PlanOptions, Scope};

#[derive(clap::Args)]
pub struct Reach {
    /// Handle the cloud's resources only, and make no SSH connection
    #[arg(long)]
    machines_only: bool,
}

impl Reach {
    pub fn scope(&self) -> Scope {
        if self.machines_only { Scope::MachinesOnly } else { Scope::Cluster }
    }
}

#[derive(clap::Args)]
pub struct AllowFrom {
    /// Admit SSH from this address or range, for this run alone
    #[arg(long, value_name = "RANGE", value_parser = range)]
    allow_from: Vec<IpNet>,
}

impl AllowFrom {
    pub fn options(&self) -> PlanOptions {
        PlanOptions { allow_from: self.allow_from.clone(), ..PlanOptions::default() }
    }
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let range = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    range.map(|range| range.trunc()).map_err(|_| "write it as 198.51.100.7 or 198.51.100.0/24")
}

/// What a run may do that it otherwise refuses.
#[derive(clap::Args)]
pub struct Overrides {
    /// Evict pods even against their disruption budgets
    #[arg(long)]
    accept_downtime: bool,
    /// Delete servers and data volumes, though the file says `protect: true`
    #[arg(long)]
    unprotect: bool,
    #[command(flatten)]
    allow_from: AllowFrom,
}

impl Overrides {
    pub fn options(&self) -> PlanOptions {
        PlanOptions { accepts_downtime: self.accept_downtime, unprotects: self.unprotect, ..self.allow_from.options() }
    }
}

/// What `plan` and `apply` cover.
#[derive(clap::Args)]
pub struct Extent {
    #[command(flatten)]
    reach: Reach,
    /// Change the nodes of this pool only
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Replace the nodes that boot an older build of their image
    #[arg(long)]
    new_images: bool,
    /// Build a new cluster, though the project has one of this name or the folder has another's state
    #[arg(long)]
    new_cluster: bool,
    /// Leave the kubeconfig on the servers; `rke2w kubeconfig` fetches it
    #[arg(long)]
    pub no_kubeconfig: bool,
    #[command(flatten)]
    overrides: Overrides,
}

impl Extent {
    pub fn options(&self) -> PlanOptions {
        PlanOptions {
            scope: self.reach.scope(),
            pool: self.pool.clone(),
            wants_new_images: self.new_images,
            is_new_cluster: self.new_cluster,
            skips_kubeconfig: self.no_kubeconfig,
            ..self.overrides.options()
        }
    }
}
