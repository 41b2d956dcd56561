//! `rke2w apply`

use super::project::{Extent, Project};
use super::view::progress::Display;
use super::{Common, terminal, view};
use crate::apply::{Applied, Operator};
use crate::plan::{Plan, Scope};
use crate::problem::{Findings, Problem};
use crate::render::kubeconfig;

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    extent: Extent,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load(&common.source)?;
    let store = project.store()?;
    let _lock = store.lock()?;
    let operator = project.operator(store, args.extent.reach.scope()).await?;

    let (mut plan, mut applied) = round(&operator, args, common, false).await?;
    if plan.only_regains_access {
        (plan, applied) = round(&operator, args, common, true).await?;
    }

    let address = applied.api;
    terminal::warn(applied.warnings.clone());
    plan.warnings.extend(applied.warnings);
    let is_whole = operator.scope == Scope::Cluster;
    let kubeconfig = (is_whole && !args.extent.no_kubeconfig).then(|| operator.kubeconfig.to_string_lossy());
    if common.json {
        let mut result = view::json::plan(&plan);
        result["api"] = address.map(kubeconfig::server_url).into();
        result["kubeconfig"] = kubeconfig.into();
        return Ok(terminal::print_json(&result)?);
    }
    let (name, census) = (&plan.blueprint.cluster.name, view::plan::census(&plan.blueprint));
    Ok(terminal::print(&match (kubeconfig, address) {
        _ if plan.steps.is_empty() => String::new(),
        (Some(path), Some(address)) => format!(
            "\nCluster {name} is ready, with {census}.\nIts API is at {}. Next:\n\n  export KUBECONFIG={}\n  kubectl get nodes\n",
            kubeconfig::server_url(address),
            shlex::try_quote(&path).unwrap_or_default()
        ),
        (None, Some(address)) if is_whole => format!(
            "\nCluster {name} is ready, with {census}.\nIts API is at {}. `rke2w kubeconfig` fetches its kubeconfig.\n",
            kubeconfig::server_url(address)
        ),
        _ => format!(
            "\nThe machines of {name} exist.\nTo finish the cluster, run `rke2w apply` without --machines-only.\n"
        ),
    })?)
}

/// Looks, shows the plan, asks, and runs it.
async fn round(
    operator: &Operator,
    args: &Args,
    common: &Common,
    had_access: bool,
) -> Result<(Plan, Applied), Findings> {
    let mut proposal = operator.propose().await?;
    args.extent.trim(&mut proposal.plan.steps);
    let plan = proposal.plan.clone();
    if had_access && plan.only_regains_access {
        return Err(Problem::new("a server answered, and then none did").hint("run `rke2w apply` again").into());
    }
    terminal::show(&view::plan::plan(&plan).text(), common.json)?;
    if !args.yes && !plan.steps.is_empty() {
        terminal::confirm("Apply this plan?")?;
    }
    if !had_access {
        terminal::explain_ctrl_c("apply");
    }
    let applied = operator.apply(proposal, &Display::new(&plan.steps, common.verbose)).await?;
    Ok((plan, applied))
}
