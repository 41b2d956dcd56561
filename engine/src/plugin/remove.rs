//! `rke2w plugin remove`

use itertools::Itertools;
use rke2w_core::problem::{Findings, Problem};
use serde_json::{Value, json};

use crate::{Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name
    name: String,
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

pub fn run(Args { name, yes }: &Args, common: &Common) -> Result<(), Findings> {
    let mut plugins = common.source.plugins()?;
    let found = plugins.list()?.into_iter().filter(|it| it.name == *name && it.source.is_some()).collect_vec();
    if found.is_empty() {
        let problem = Problem::new(format!("no plugin named `{name}` is installed or pinned"));
        return Err(problem.hint("`rke2w plugin list` shows them; a built-in provider cannot be removed").into());
    }
    let title = format!("{name} {}", found.iter().map(|it| &it.version).unique().join(", "));
    if !yes {
        terminal::confirm(&format!(
            "You need this plugin to change or destroy a cluster that was made with it. Remove {title}?"
        ))?;
    }
    plugins.remove(name)?;
    let removed = found.iter().map(|it| json!({ "name": it.name, "version": it.version, "sha256": it.sha256 }));
    Ok(match common.json {
        true => terminal::print_json(&json!({ "removed": removed.collect::<Value>() })),
        false => terminal::print(&format!("Removed {title}.\n")),
    }?)
}
