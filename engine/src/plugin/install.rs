//! `rke2w plugin install`

use rke2w_core::problem::{Findings, Problem};
use rke2w_host::{Checksum, Plugins, Review};
use serde_json::json;

use super::review::{self, Regions};
use crate::{Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, an HTTPS URL or an installed plugin's name [default: every plugin in rke2w.lock]
    #[arg(value_name = "PLUGIN")]
    reference: Option<String>,
    /// Refuse the file unless it has this SHA-256
    #[arg(long, value_name = "HEX", requires = "reference")]
    sha256: Option<Checksum>,
    #[command(flatten)]
    regions: Regions,
    /// Let the plugin replace the built-in provider of the same name, for the clusters in this folder
    #[arg(long)]
    replace_built_in: bool,
    /// Accept without asking
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let mut plugins = common.source.plugins()?;
    let lock = plugins.lock_file().display().to_string();
    let references = args.reference.clone().map_or_else(|| plugins.pinned(), |reference| vec![reference]);
    if references.is_empty() {
        return Err(Problem::new(format!("{lock} pins no plugin")).hint("name a .wasm file or an HTTPS URL").into());
    }
    let mut installed = Vec::new();
    for reference in references {
        let review = install(&mut plugins, &reference, args, common).await?;
        let name = &review.package.manifest.name;
        terminal::show(
            &format!("\nInstalled {name}, and pinned it in {lock}. Use it as `provider: {name}`.\n"),
            common.json,
        )?;
        installed.push(review::json(&review));
    }
    if common.json {
        terminal::print_json(&json!({ "lock": lock, "plugins": installed }))?;
    }
    Ok(())
}

async fn install(plugins: &mut Plugins, reference: &str, args: &Args, common: &Common) -> Result<Review, Problem> {
    let package = plugins.fetch(reference).await?;
    if !package.is_plugin() {
        return Err(Problem::new(format!("{reference} is built in")).hint(format!("use it as `provider: {reference}`")));
    }
    if let Some(expected) = args.sha256.filter(|expected| *expected != package.sha256) {
        return Err(Problem::new(format!("{reference} has the SHA-256 {}, not {expected}", package.sha256))
            .hint("check both with the plugin's authors"));
    }
    let review = plugins.review(package, args.regions.with_cluster_region(common))?;
    terminal::show(&review::text(&review), common.json)?;

    let name = &review.package.manifest.name;
    if review.takes_built_in_name() && !args.replace_built_in {
        return Err(Problem::new(format!("the plugin calls itself `{name}`, which is a built-in provider's name"))
            .hint("if it is to take that provider's place for this cluster, pass --replace-built-in"));
    }
    let needs_consent = !review.is_accepted || review.replaces.is_some();
    if needs_consent && !args.yes {
        terminal::confirm(&format!("Trust {name} with these permissions?"))?;
    }
    plugins.accept(&review)?;
    Ok(Review { is_accepted: true, ..review })
}
