//! `rke2w logs`

use rke2w_core::problem::Findings;
use rke2w_core::secret::mask;
use rke2w_core::spec::{self, Depth, Secrets};
use rke2w_runtime::live::logs;
use rke2w_system::SystemEnvironment;
use serde_json::json;

use crate::project::Project;
use crate::{Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name, with or without the cluster's name as a prefix
    node: String,
    /// How many of the last lines to print
    #[arg(short = 'n', long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=5000))]
    lines: u16,
    /// Show the logs of cloud-init and of the node's preparation, even after they have finished
    #[arg(long)]
    preparation: bool,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    learn_secrets(common);
    let (engine, live) = Project::load_file_only(&common.source)?.look_up().await?;
    let host = live.host(&args.node)?;
    let excerpt = logs::read(&engine, &live, host, args.lines, args.preparation).await?;
    terminal::warn(excerpt.failure.map(|problem| problem.during("showing the machine's console log, as SSH failed")));
    let lines = mask(&excerpt.lines);
    Ok(match common.json {
        true => terminal::print_json(
            &json!({ "node": host.name, "source": excerpt.source, "lines": Vec::from_iter(lines.lines()) }),
        ),
        false => terminal::print(&lines),
    }?)
}

/// Reads each secret that `cluster.yaml` names and that can be read, which has it masked from then on. The state adds
/// those that were last applied.
fn learn_secrets(common: &Common) {
    let ignored = &mut Findings::default();
    let load = |depth| spec::load(common.source.file(), depth, &SystemEnvironment, &mut Findings::default());
    if let Some(cluster) = [Depth::Whole, Depth::WithoutManifests, Depth::FileOnly].into_iter().find_map(load) {
        Secrets::available(&cluster, &SystemEnvironment, ignored);
    }
}
