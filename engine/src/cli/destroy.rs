//! `rke2w destroy`

use itertools::Itertools;

use super::flags::Reach;
use super::project::Project;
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
    /// Delete the bucket of etcd snapshots too, and forget the tokens that open them. With
    /// the ID of a cluster that was destroyed earlier, do that for it, and leave the live one alone
    #[arg(long, value_name = "ID", require_equals = true)]
    delete_snapshots: Option<Option<String>>,
    /// Destroy the cluster of this ID, though its state is lost
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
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
    let earlier = args.delete_snapshots.as_ref().and_then(Option::as_deref);
    if project.cluster.protect && !args.unprotect && earlier.is_none() {
        let refusal = Problem::new(format!("{} has `protect: true`, so it is not destroyed", project.cluster.name));
        return Err(refusal.hint("if you mean it, add --unprotect").into());
    }
    let (name, location) = (&project.cluster.name, project.store()?.location());
    let (operator, _lock) = project.lock(args.reach.scope()).await?;

    let fate = if args.delete_snapshots.is_some() { SnapshotFate::Delete } else { SnapshotFate::Keep };
    let volume_fate = if args.delete_volumes { VolumeFate::Delete } else { VolumeFate::Keep };
    let demolition = match (earlier, &args.cluster_id) {
        (Some(_), Some(_)) => {
            let problem = Problem::new("both --cluster-id and --delete-snapshots name a cluster");
            return Err(problem.hint("leave one of the IDs out").into());
        }
        (Some(cluster_id), None) => Some(operator.propose_purge(cluster_id, volume_fate).await?),
        (None, Some(cluster_id)) => Some(operator.propose_demolition_of(cluster_id, fate, volume_fate).await?),
        (None, None) => operator.propose_demolition(fate, volume_fate).await?,
    };
    let (result, summary) = match demolition {
        None => {
            operator.refuse_destroy_by_name().await?;
            let summary = format!("Nothing to destroy: there is no state of a cluster {name} in {location}.\n");
            let kept = operator.retired()?.into_iter().map(|state| {
                let id = state.owner.cluster_id;
                Problem::new(format!("the snapshots of the destroyed {name} ({id}) are kept"))
                    .hint(format!("`rke2w destroy --delete-snapshots={id}` removes them"))
            });
            let warnings = kept.chain(operator.hint_at_renaming()).collect::<Vec<_>>();
            terminal::warn(warnings.clone());
            (view::json::demolition(name, &Steps::default(), &[], &warnings), summary)
        }
        Some(demolition) => {
            let title = match (earlier, &args.cluster_id) {
                (Some(id), _) => format!("{name} ({id}, destroyed earlier)"),
                (None, Some(id)) => format!("{name} ({id})"),
                (None, None) => name.clone(),
            };
            terminal::show(
                &view::plan::demolition(&title, operator.cloud.identity(), &demolition).text(),
                common.json,
            )?;
            if !args.yes {
                terminal::confirm(&match (earlier, args.delete_volumes) {
                    (None, false) => format!("Destroy {title}, with all the data on its nodes?"),
                    (None, true) => format!("Destroy {title}, with all the data on its nodes and in its claims?"),
                    (Some(_), false) => format!("Delete the snapshots of {title}?"),
                    (Some(_), true) => format!("Delete the snapshots of {title}, and the data in its claims?"),
                })?;
            }
            let mut result =
                view::json::demolition(name, &demolition.steps, &demolition.kept_volumes, &demolition.warnings);
            let volumes = kept_volumes(&demolition.kept_volumes);
            let display = Display::new(&demolition.steps, common.verbose);
            let keepsake = operator.demolish(demolition, &display).await?;
            let outcome = match earlier {
                Some(_) => format!("What rke2w kept of {title} is deleted."),
                None => {
                    if matches!(operator.store.load(), Ok(None)) {
                        ssh_config::forget(&project);
                    }
                    format!("Cluster {title} is destroyed.")
                }
            };
            result["kept_snapshots"] = view::json::keepsake(keepsake.as_ref());
            let snapshots = keepsake.as_ref().map(kept).unwrap_or_default();
            (result, format!("\n{outcome}\n{volumes}{snapshots}"))
        }
    };
    Ok(if common.json { terminal::print_json(&result) } else { terminal::print(&summary) }?)
}

fn kept(Keepsake { cluster_id, buckets, tokens }: &Keepsake) -> String {
    let rest = match tokens {
        Some(tokens) => format!(
            "The tokens that open them stay in {}, under the state's key.\n`rke2w destroy --delete-snapshots={cluster_id}` removes what rke2w made of both.",
            tokens.display()
        ),
        None => {
            format!("`rke2w destroy --cluster-id {cluster_id} --delete-snapshots` removes a bucket that rke2w made.")
        }
    };
    format!("Its etcd snapshots stay in the bucket {}.\n{rest}\n", buckets.join(" and "))
}

fn kept_volumes(volumes: &[KeptVolume]) -> String {
    match volumes.iter().map(|volume| &volume.id).join(" ") {
        ids if ids.is_empty() => ids,
        ids => format!("The volumes of its claims stay until you delete them in the cloud: {ids}\n"),
    }
}
