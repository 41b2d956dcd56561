//! `rke2w apply`

use rke2w_core::ops::Request;
use rke2w_core::plan::{Action, Scope};
use rke2w_core::problem::Findings;
use rke2w_core::render::kubeconfig;
use rke2w_runtime::Consent;

use super::user::{self, Terminal};
use crate::flags::Extent;
use crate::project::Project;
use crate::{Common, files, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    /// Apply only if the plan has this digest, which `rke2w plan` prints
    #[arg(long, value_name = "DIGEST")]
    expect: Option<String>,
    #[command(flatten)]
    extent: Extent,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let session = Project::load(&common.source)?.session_with_secrets(args.extent.options()).await?;
    let consent = args.expect.clone().map_or(user::consent(args.yes), Consent::ForDigest);
    let applied = session.reconcile(Request::Apply, &consent, &Terminal::new(common, &session)).await?;
    let (engine, address, plan) = (session.engine(), applied.api, user::report_warnings(applied));

    let includes_rke2 = engine.options.scope == Scope::Cluster;
    let kubeconfig = (includes_rke2 && !args.extent.no_kubeconfig).then(|| engine.kubeconfig.to_string_lossy());
    if common.json {
        let mut result = view::json::plan(&plan);
        result["api"] = address.map(kubeconfig::server_url).into();
        result["kubeconfig"] = kubeconfig.into();
        return Ok(terminal::print_json(&result)?);
    }
    let (name, census) = (&plan.blueprint.cluster.name, view::plan::census(&plan.blueprint));
    let has_new_kubeconfig = plan.steps.iter().any(|step| step.action == Action::WriteKubeconfig);
    Ok(terminal::print(&match (kubeconfig, address) {
        _ if plan.steps.is_empty() => String::new(),
        _ if includes_rke2 && !plan.is_new_cluster && !has_new_kubeconfig => {
            format!("\nCluster {name} is ready, with {census}.\n")
        }
        (Some(_), Some(address)) => format!(
            "\nCluster {name} is ready, with {census}.\nIts API is at {}. Next:\n\n  export KUBECONFIG={}\n  kubectl get nodes\n",
            kubeconfig::server_url(address),
            shlex::try_quote(&files::absolute(&engine.kubeconfig)?.to_string_lossy()).unwrap_or_default()
        ),
        (None, Some(address)) if includes_rke2 => format!(
            "\nCluster {name} is ready, with {census}.\nIts API is at {}. `rke2w kubeconfig` fetches its kubeconfig.\n",
            kubeconfig::server_url(address)
        ),
        _ => format!(
            "\nThe machines of {name} exist.\nTo finish the cluster, run `rke2w apply` without --machines-only.\n"
        ),
    })?)
}
