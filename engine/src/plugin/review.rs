//! Shows a provider and the permissions that it asks for, before the user accepts them.

use std::collections::BTreeSet;

use console::Alignment::Left;
use itertools::Itertools;
use rke2w_core::problem::Findings;
use rke2w_core::spec::{self, Depth};
use rke2w_host::{Claim, Claims, Package, Review};
use rke2w_system::SystemEnvironment;
use serde_json::{Value, json};

use crate::Common;
use crate::view::page::{Body, Page, Section};

const OF_A_DRIVER: &str = "\
It has a driver, which acts with your cloud credential, makes the machines and
supplies add-ons. So it is trusted with that cloud and that cluster. Besides the
above, it gets the file of --credentials, and may reach the domain of any host
that your login names.";
const OF_A_PROFILE: &str = "\
It is a profile, which sees no credential and has no network. The hosts and
images that it names are used where your login and cluster.yaml name none.";

#[derive(clap::Args)]
pub struct Regions {
    /// Also show the hosts and images for this region, besides the default region and that of cluster.yaml; can be
    /// repeated
    #[arg(long = "region", value_name = "NAME")]
    regions: Vec<String>,
}

impl Regions {
    /// These regions, and the one in `cluster.yaml`. A missing or invalid file adds none, which is safe because every
    /// login checks the region in use.
    pub fn with_cluster_region(&self, common: &Common) -> BTreeSet<String> {
        let cluster = spec::load(common.source.file(), Depth::FileOnly, &SystemEnvironment, &mut Findings::default());
        self.regions.iter().cloned().chain(cluster.and_then(|cluster| cluster.region)).collect()
    }
}

pub fn text(review: &Review) -> String {
    let Review { package, driver, regions, claims, earlier, replaces, is_accepted } = review;
    let driver_fact = |driver: &Package| {
        let kind = if driver.is_plugin() { "a plugin that you accepted" } else { "built in" };
        format!("{}, {kind}; see `rke2w plugin inspect {}`", title(driver), driver.manifest.name)
    };
    let facts = [
        ("description", Some(package.manifest.description.clone())),
        ("from", Some(package.source.clone().unwrap_or("rke2w itself".into()))),
        ("SHA-256", Some(package.sha256.to_string())),
        ("pinned until now", replaces.map(String::from)),
        ("interface", Some(package.interface.to_string())),
        ("driver", driver.as_ref().map(driver_fact)),
        ("extra regions", Some(regions.iter().join(", ")).filter(|_| !regions.is_empty())),
        ("accepted by you", package.is_plugin().then(|| if *is_accepted { "yes" } else { "no" }.into())),
    ];
    let facts = facts.into_iter().filter_map(|(label, fact)| Some([label.to_owned(), fact?]));
    let sections = vec![
        Section::new("The file", Body::table([("Fact", Left), ("Value", Left)], facts)),
        Section::new("It wants to", table(claims, earlier.as_ref())),
    ];
    let summary = if driver.is_some() { OF_A_PROFILE } else { OF_A_DRIVER };
    Page { title: format!("Provider {}", title(package)), lead: Vec::new(), sections, summary: Some(summary.into()) }
        .text()
}

fn title(package: &Package) -> String {
    format!("{} {}", package.manifest.name, package.manifest.version)
}

/// One row for each permission, marked as new if `earlier` lacks it.
fn table(claims: &Claims, earlier: Option<&Claims>) -> Body {
    let row = |(claim, value): (Claim, &str)| {
        let is_new = earlier.is_some_and(|earlier| !earlier.has(claim, value));
        [if is_new { "NEW" } else { "" }.to_owned(), claim.to_string(), value.to_owned()]
    };
    Body::table([("New", Left), ("Action", Left), ("Object", Left)], claims.iter().map(row))
}

pub fn json(Review { package, driver, regions, claims, is_accepted, .. }: &Review) -> Value {
    let describe = |package: &Package, claims: &Claims| {
        json!({
            "name": package.manifest.name,
            "version": package.manifest.version,
            "description": package.manifest.description,
            "interface": package.interface.to_string(),
            "sha256": package.sha256,
            "source": package.source,
            "built_in": !package.is_plugin(),
            "asks_for": claims,
        })
    };
    let mut result = describe(package, claims);
    result["regions"] = json!(regions);
    result["accepted"] = json!(is_accepted);
    result["driver"] = driver.as_ref().map(|driver| describe(driver, &Claims::of_manifest(&driver.manifest))).into();
    result
}
