//! `rke2w destroy`

use super::apply::Args;
use super::project::Project;
use super::view::progress::Display;
use super::{Common, terminal, view};
use crate::plan::Steps;
use crate::problem::Findings;

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load(&common.source)?;
    let (name, store) = (&project.cluster.name, project.store()?);
    let state_path = store.path().display().to_string();
    let _lock = store.lock()?;
    let operator = project.log_in(store, args.reach.scope()).await?;

    let (result, summary) = match operator.propose_demolition().await? {
        None => {
            let summary = format!("Nothing to destroy: there is no state of a cluster {name} in {state_path}.\n");
            (view::json::demolition(name, &Steps::default(), &[]), summary)
        }
        Some(demolition) => {
            terminal::show(&view::plan::demolition(name, operator.cloud.identity(), &demolition), common.json)?;
            if !args.yes {
                terminal::confirm(&format!("Destroy {name}, with all the data on its nodes?"))?;
            }
            let result = view::json::demolition(name, &demolition.steps, &demolition.warnings);
            let display = Display::new(&demolition.steps, common.verbose);
            operator.demolish(demolition, &display).await?;
            (result, format!("\nCluster {name} is destroyed.\n"))
        }
    };
    Ok(if common.json { terminal::print_json(&result) } else { terminal::print(&summary) }?)
}
