//! `rke2w kubeconfig`

mod merge;

use rke2w_core::problem::{Findings, Problem};
use rke2w_runtime::live;
use rke2w_system::gitignore;
use serde_json::{Value, json};

use crate::project::Project;
use crate::{Common, files, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Merge the cluster into $KUBECONFIG or ~/.kube/config, and keep the other entries
    #[arg(long)]
    merge: bool,
    /// Replace the entries of another cluster that has the same name
    #[arg(long, requires = "merge")]
    force: bool,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let (engine, live) = Project::load_file_only(&common.source)?.look_up().await?;
    let (name, text) = (&engine.cluster.name, live::fetch_kubeconfig(&engine, &live).await?);
    // The parser's own message would quote the admin's private key.
    let fresh: Value =
        serde_saphyr::from_str(text.expose()).map_err(|_| Problem::new("the new kubeconfig is not YAML"))?;

    if args.merge {
        let path = merge::destination(std::env::var_os("KUBECONFIG"), dirs::home_dir())?;
        merge::into_file(&path, &fresh, name, args.force)?;
        return Ok(match common.json {
            true => terminal::print_json(&json!({ "kubeconfig": path.to_string_lossy(), "context": name })),
            false => terminal::print(&format!(
                "Merged {name} into {}. Next:\n\n  kubectl config use-context {name}\n",
                path.display()
            )),
        }?);
    }
    if common.json {
        return Ok(terminal::print_json(&fresh)?);
    }
    gitignore::add(&engine.kubeconfig.with_file_name(".gitignore"), &[gitignore::KUBECONFIG])?;
    files::write_private(&engine.kubeconfig, text.expose())?;
    let path = engine.kubeconfig.to_string_lossy();
    let quoted = shlex::try_quote(&path).unwrap_or_default();
    Ok(terminal::print(&format!("Wrote {path}. Next:\n\n  export KUBECONFIG={quoted}\n"))?)
}
