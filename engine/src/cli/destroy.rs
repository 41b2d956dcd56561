//! `rke2w destroy`

use super::project::{Project, Reach};
use super::view::progress::Display;
use super::{Common, ssh_config, terminal, view};
use crate::apply::{Keepsake, SnapshotFate};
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
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let (name, store) = (&project.cluster.name, project.store()?);
    let state_path = store.path().to_owned();
    let _lock = store.lock()?;
    let operator = project.log_in(store, args.reach.scope()).await?;

    let fate = if args.delete_snapshots { SnapshotFate::Delete } else { SnapshotFate::Keep };
    let (result, summary) = match operator.propose_demolition(fate).await? {
        None => {
            let summary =
                format!("Nothing to destroy: there is no state of a cluster {name} in {}.\n", state_path.display());
            let kept = operator.retired()?.into_iter().map(|state| {
                Problem::new(format!("the snapshots of the destroyed {name} ({}) are kept", state.owner.cluster_id))
                    .hint("`rke2w destroy --delete-snapshots` removes them")
            });
            let warnings = kept.chain(operator.hint_at_renaming()).collect::<Vec<_>>();
            terminal::tell(&view::problem::findings(&Findings { errors: Vec::new(), warnings: warnings.clone() }));
            (view::json::demolition(name, &Steps::default(), &warnings), summary)
        }
        Some(demolition) => {
            terminal::show(&view::plan::demolition(name, operator.cloud.identity(), &demolition).text(), common.json)?;
            if !args.yes {
                terminal::confirm(&format!("Destroy {name}, with all the data on its nodes?"))?;
            }
            let mut result = view::json::demolition(name, &demolition.steps, &demolition.warnings);
            let display = Display::new(&demolition.steps, common.verbose);
            terminal::explain_ctrl_c("destroy");
            let keepsake = operator.demolish(demolition, &display).await?;
            ssh_config::forget(&state_path);
            result["kept"] = view::json::keepsake(keepsake.as_ref());
            (result, format!("\nCluster {name} is destroyed.\n{}", keepsake.as_ref().map(kept).unwrap_or_default()))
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
