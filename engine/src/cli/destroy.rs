//! `rke2w destroy`

use itertools::Itertools;

use super::project::{Project, Reach};
use super::view::progress::Display;
use super::{Common, ssh_config, terminal, view};
use crate::apply::{Keepsake, KeptVolume, SnapshotFate, VolumeFate};
use crate::plan::Steps;
use crate::problem::{Findings, Problem};

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    /// Delete the bucket of etcd snapshots too, and forget the tokens that open them
    #[arg(long)]
    delete_snapshots: bool,
    /// Delete the volumes of the cluster's claims too, with their data
    #[arg(long)]
    delete_volumes: bool,
    /// Go ahead though the cluster has `protect: true`
    #[arg(long)]
    unprotect: bool,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    if project.cluster.protect && !args.unprotect {
        let refusal = Problem::new(format!("{} has `protect: true`, so it is not destroyed", project.cluster.name));
        return Err(refusal.hint("if you mean it, add --unprotect").into());
    }
    let (name, store) = (&project.cluster.name, project.store()?);
    let state_path = store.path().to_owned();
    let _lock = store.lock()?;
    let operator = project.log_in(store, args.reach.scope()).await?;

    let fate = if args.delete_snapshots { SnapshotFate::Delete } else { SnapshotFate::Keep };
    let volume_fate = if args.delete_volumes { VolumeFate::Delete } else { VolumeFate::Keep };
    let (result, summary) = match operator.propose_demolition(fate, volume_fate).await? {
        None => {
            let summary =
                format!("Nothing to destroy: there is no state of a cluster {name} in {}.\n", state_path.display());
            let kept = operator.retired()?.into_iter().map(|state| {
                Problem::new(format!("the snapshots of the destroyed {name} ({}) are kept", state.owner.cluster_id))
                    .hint("`rke2w destroy --delete-snapshots` removes them")
            });
            let warnings = kept.chain(operator.hint_at_renaming()).collect::<Vec<_>>();
            terminal::tell(&view::problem::findings(&Findings { errors: Vec::new(), warnings: warnings.clone() }));
            (view::json::demolition(name, &Steps::default(), &[], &warnings), summary)
        }
        Some(demolition) => {
            terminal::show(&view::plan::demolition(name, operator.cloud.identity(), &demolition).text(), common.json)?;
            if !args.yes {
                let claims = if args.delete_volumes { " and in its claims" } else { "" };
                terminal::confirm(&format!("Destroy {name}, with all the data on its nodes{claims}?"))?;
            }
            let mut result =
                view::json::demolition(name, &demolition.steps, &demolition.kept_volumes, &demolition.warnings);
            let volumes = kept_volumes(&demolition.kept_volumes);
            let display = Display::new(&demolition.steps, common.verbose);
            terminal::explain_ctrl_c();
            let keepsake = operator.demolish(demolition, &display).await?;
            ssh_config::forget(&state_path);
            result["kept"] = view::json::keepsake(keepsake.as_ref());
            let snapshots = keepsake.as_ref().map(kept).unwrap_or_default();
            (result, format!("\nCluster {name} is destroyed.\n{volumes}{snapshots}"))
        }
    };
    Ok(if common.json { terminal::print_json(&result) } else { terminal::print(&summary) }?)
}

fn kept(Keepsake { buckets, tokens }: &Keepsake) -> String {
    format!(
        "Its etcd snapshots stay in the bucket {}.\nThe tokens that open them stay in {}, under the state's key.\n`rke2w destroy --delete-snapshots` removes what rke2w made of both.\n",
        buckets.join(" and "),
        tokens.display()
    )
}

fn kept_volumes(volumes: &[KeptVolume]) -> String {
    match volumes.iter().map(|volume| &volume.id).join(" ") {
        ids if ids.is_empty() => ids,
        ids => format!("The volumes of its claims stay until you delete them in the cloud: {ids}\n"),
    }
}
