//! `rke2w destroy`

use super::project::{Project, Reach};
use super::view::progress::Display;
use super::{Common, ssh_config, terminal, view};
use crate::plan::Steps;
use crate::problem::Findings;

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let (name, store) = (&project.cluster.name, project.store()?);
    let state_path = store.path().to_owned();
    let _lock = store.lock()?;
    let operator = project.log_in(store, args.reach.scope()).await?;

    let (result, summary) = match operator.propose_demolition().await? {
        None => {
            let summary =
                format!("Nothing to destroy: there is no state of a cluster {name} in {}.\n", state_path.display());
            let warnings = Vec::from_iter(operator.hint_at_renaming());
            terminal::tell(&view::problem::findings(&Findings { errors: Vec::new(), warnings: warnings.clone() }));
            (view::json::demolition(name, &Steps::default(), &warnings), summary)
        }
        Some(demolition) => {
            terminal::show(&view::plan::demolition(name, operator.cloud.identity(), &demolition).text(), common.json)?;
            if !args.yes {
                terminal::confirm(&format!("Destroy {name}, with all the data on its nodes?"))?;
            }
            let result = view::json::demolition(name, &demolition.steps, &demolition.warnings);
            let display = Display::new(&demolition.steps, common.verbose);
            terminal::explain_ctrl_c("destroy");
            operator.demolish(demolition, &display).await?;
            ssh_config::forget(&state_path);
            (result, format!("\nCluster {name} is destroyed.\n"))
        }
    };
    Ok(if common.json { terminal::print_json(&result) } else { terminal::print(&summary) }?)
}
