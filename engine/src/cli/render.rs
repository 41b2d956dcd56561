//! `rke2w render`

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::project::Project;
use super::{Common, terminal, view};
use crate::cloud::Inventory;
use crate::plan::Scope;
use crate::problem::Findings;
use crate::render::Renderer;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for <node>/user-data.yaml and <node>/files/<path on the node>
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load(&common.source)?;
    let plan = project.plan_offline(Scope::Cluster)?;
    let nothing = Inventory::default();
    let renderer = Renderer::new(&plan.blueprint, &*project.provider, None, &nothing)?;

    let mut written = Vec::new();
    for node in &plan.blueprint.nodes {
        let folder = args.out.join(&node.name);
        let files = renderer.files(node)?.with_blanks().into_iter().map(|managed| managed.file);
        let files = files.map(|file| (folder.join("files").join(file.path.trim_start_matches('/')), file.contents));
        for (path, contents) in files.chain([(folder.join("user-data.yaml"), renderer.user_data(node)?.with_blanks())])
        {
            write(&path, &contents).map_err(|error| super::files::cannot_write(&path, &error))?;
            written.push(path.display().to_string());
        }
    }

    if let Some(bastion) = &plan.blueprint.bastion {
        let path = args.out.join(&bastion.name).join("user-data.yaml");
        let contents = renderer.machine_user_data(bastion)?.with_blanks();
        write(&path, &contents).map_err(|error| super::files::cannot_write(&path, &error))?;
        written.push(path.display().to_string());
    }

    terminal::warn(plan.warnings.clone());
    Ok(match common.json {
        true => terminal::print_json(&json!({ "files": written })),
        false => terminal::print(&format!(
            "Wrote {} files for {} to {}.\nSecrets, and what only the cloud knows, stand as <placeholders>.\n",
            written.len(),
            view::plan::census(&plan.blueprint),
            args.out.display()
        )),
    }?)
}

fn write(path: &Path, contents: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents)
}
