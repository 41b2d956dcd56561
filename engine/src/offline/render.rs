//! `rke2w render`

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use rke2w_core::blueprint::Node;
use rke2w_core::cloud::Inventory;
use rke2w_core::manifests::Object;
use rke2w_core::plan::{self, Scope};
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::render::Renderer;
use serde_json::json;

use crate::project::Project;
use crate::{Common, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// The folder for <node>/user-data.yaml, <node>/files/<path on the node> and manifests.yaml
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load(&common.source)?;
    let plan = project.plan_offline(Scope::Cluster)?;
    let nothing = Inventory::default();
    let renderer = Renderer::new(&plan.blueprint, &*project.provider, None, &nothing)?;

    // Nodes are written in parallel: most of the time goes to creating some thirty files and folders for each.
    let nodes = plan.blueprint.nodes.par_iter().map(|node| write_node(&renderer, node, &args.out));
    let mut written: Vec<_> = nodes.collect::<Vec<_>>().into_iter().flatten_ok().try_collect()?;
    if let Some(bastion) = &plan.blueprint.bastion {
        written.push(write_user_data(&renderer, bastion, &args.out)?);
    }

    let objects = plan::objects(&plan.blueprint, None, &nothing)?;
    if !objects.is_empty() {
        written.push(write(&args.out.join("manifests.yaml"), &objects.iter().map(Object::yaml).join(""))?);
    }

    terminal::warn(plan.warnings.clone());
    Ok(match common.json {
        true => terminal::print_json(&json!({ "files": written })),
        false => terminal::print(&format!(
            "Wrote {} files for {} to {}.\n\
             Secrets, and values that only the cloud knows, appear as <placeholders>.\n",
            written.len(),
            view::plan::census(&plan.blueprint),
            args.out.display()
        )),
    }?)
}

/// Returns the paths that it wrote.
fn write_node(renderer: &Renderer, node: &Node, out: &Path) -> Result<Vec<String>, Problem> {
    let root = out.join(node.name.as_str()).join("files");
    let files = renderer.files(node)?.with_placeholders().into_iter().map(|managed| managed.file);
    let mut written: Vec<_> =
        files.map(|file| write(&root.join(file.path.trim_start_matches('/')), &file.contents)).try_collect()?;
    written.push(write_user_data(renderer, node, out)?);
    Ok(written)
}

fn write_user_data(renderer: &Renderer, machine: &Node, out: &Path) -> Result<String, Problem> {
    write(
        &out.join(machine.name.as_str()).join("user-data.yaml"),
        &renderer.machine_user_data(machine)?.with_placeholders(),
    )
}

fn write(path: &Path, contents: &str) -> Result<String, Problem> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.map(|()| path.display().to_string()).map_err(|error| crate::files::cannot_write(path, &error))
}
