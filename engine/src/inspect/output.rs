//! `rke2w output`

use rke2w_core::problem::Findings;
use rke2w_core::render;

use super::ssh_config;
use crate::project::Project;
use crate::{Common, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// An Ansible inventory that reaches the nodes with the settings of `rke2w ssh-config`
    Ansible,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let (_, live) = project.look_up().await?;
    Ok(match args.format {
        Format::Text if common.json => terminal::print_json(&view::output::json(&live)),
        Format::Text => terminal::print(&view::output::text(&live)),
        Format::Ansible => {
            let inventory = view::output::ansible(&live, &ssh_config::write(&project, &live)?.path);
            if common.json { terminal::print_json(&inventory) } else { terminal::print(&render::yaml(&inventory)?) }
        }
    }?)
}
