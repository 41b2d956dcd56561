//! `rke2w plugin inspect`

use rke2w_core::problem::Findings;

use super::review::{self, Regions};
use crate::{Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A provider's name, a .wasm file or an HTTPS URL
    #[arg(value_name = "PLUGIN")]
    reference: String,
    #[command(flatten)]
    regions: Regions,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let plugins = common.source.plugins()?;
    let review = plugins.review(plugins.fetch(&args.reference).await?, args.regions.with_cluster_region(common))?;
    Ok(match common.json {
        true => terminal::print_json(&review::json(&review)),
        false => terminal::print(&review::text(&review)),
    }?)
}
