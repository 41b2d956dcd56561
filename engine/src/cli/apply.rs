//! `rke2w apply`

use std::net::Ipv4Addr;

use super::flags::Extent;
use super::project::Project;
use super::view::progress::Display;
use super::{Common, terminal, view};
use crate::apply::recovery::Vault;
use crate::apply::snapshots::S3;
use crate::apply::{Errand, Operator, Progress};
use crate::plan::{Plan, Scope};
use crate::problem::{Findings, Problem};
use crate::render::kubeconfig;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    approval: Approval,
    #[command(flatten)]
    extent: Extent,
}

#[derive(clap::Args)]
pub struct Approval {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    /// Go ahead with the plan of this digest, and refuse any other
    #[arg(long, value_name = "DIGEST")]
    expect: Option<String>,
}

impl Approval {
    pub fn asking_unless(yes: bool) -> Self {
        Self { yes, expect: None }
    }
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load(&common.source)?;
    let (mut operator, _lock) = project.lock_with_secrets(args.extent.intent()).await?;

    let trim = |plan: &mut Plan| args.extent.trim(&mut plan.steps);
    let (plan, address) = operator
        .with_visitors(async |it| pursue(&project, it, Errand::Apply, &args.approval, common, trim).await)
        .await?;

    let is_whole = operator.intent.scope == Scope::Cluster;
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

/// Shows each plan, asks, and runs it. Returns the last one, and the address of the API.
pub async fn pursue(
    project: &Project<'_>,
    operator: &Operator,
    errand: Errand,
    approval: &Approval,
    common: &Common,
    trim: impl Fn(&mut Plan),
) -> Result<(Plan, Option<Ipv4Addr>), Findings> {
    let mut is_first = true;
    let approve = |plan: &mut Plan, is_news: bool| {
        trim(plan);
        terminal::show(&view::plan::plan(plan).text(), common.json)?;
        if let Some(expected) = approval.expect.as_ref().filter(|it| is_news && **it != plan.digest()) {
            let problem =
                Problem::new(format!("this plan's digest is {}, not {expected}, so it was not run", plan.digest()));
            return Err(
                problem.hint("the file or the cluster has changed since: review this plan, and pass its digest")
            );
        }
        if is_news && !approval.yes && approval.expect.is_none() && !plan.steps.is_empty() {
            terminal::confirm("Apply this plan?").map_err(|refusal| match is_first {
                true => refusal,
                false => Problem::new("this plan was not run, but the one before it was")
                    .hint("run the same command again to finish"),
            })?;
        }
        is_first = false;
        Ok(Box::new(Display::new(&plan.steps, common.verbose)) as Box<dyn Progress>)
    };
    let before = operator.store.load()?;
    let result = operator.pursue(errand, approve).await;
    // A run that was refused may have been so for a stale state, which must replace no copy.
    if result.is_ok() || operator.store.load().is_ok_and(|after| after != before) {
        let inventory = result.as_ref().ok().map(|(_, applied)| applied.inventory.clone());
        terminal::warn(operator.deposit(&Vault { keyring: &*project.keyring()?, objects: &S3 }, inventory).await);
    }
    let (mut plan, applied) = result?;
    terminal::warn(applied.warnings.clone());
    plan.warnings.extend(applied.warnings);
    Ok((plan, applied.api))
}
