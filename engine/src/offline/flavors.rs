//! `rke2w flavors`

use std::sync::Arc;

use itertools::Itertools;
use rke2w_core::cloud::{Cloud, Description, Flavor, FlavorAccess, LiveFlavor, Profile};
use rke2w_core::problem::{Findings, Problem, nearest};
use rke2w_host::LoginOptions;
use rke2w_runtime::live;

use crate::project::Project;
use crate::view::flavors::{Access, Listing, Row};
use crate::{Common, online, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// Show only these flavors, including ones that the provider does not list
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// List the provider's built-in table, with no account or network
    #[arg(long)]
    offline: bool,
    /// The cloud's region [default: from cluster.yaml, else the login, else the provider]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let (provider, login) = if common.source.has_file() {
        let project = Project::load_file_only(&common.source)?;
        (Arc::clone(&project.provider), project.login_options())
    } else {
        (Arc::new(common.source.named_provider()?.1), common.source.login_options())
    };
    let region = args.region.clone().or(login.region.clone());
    let (region, live) = match args.offline {
        true => (region, None),
        false => online(async {
            let cloud = provider.connect(LoginOptions { region, ..login }).await.map_err(|problem| {
                let offline = "--offline lists the provider's own table, with no login";
                let hint = problem.hint.iter().map(String::as_str).chain([offline]).join("; ");
                problem.hint(hint)
            })?;
            let region = cloud.identity().region.clone();
            Ok((Some(region), Some(live::read_flavors(&cloud, &args.names).await?)))
        })?,
    };

    let profile = provider.describe(region.as_deref())?;
    let rows = rows(&args.names, &*provider, &profile, live.as_deref())?;
    let listing = Listing { profile, offline: args.offline, rows };
    Ok(match common.json {
        true => terminal::print_json(&view::flavors::json(&listing)),
        false => terminal::print(&view::flavors::text(&listing)),
    }?)
}

fn rows(
    wanted: &[String],
    provider: &dyn Profile,
    profile: &Description,
    live: Option<&[LiveFlavor]>,
) -> Result<Vec<Row>, Problem> {
    let in_project = || live.into_iter().flatten();
    let known = || in_project().map(|it| &it.flavor.name).chain(&profile.flavors);
    if live.is_none() && profile.flavors.is_empty() {
        return Err(Problem::new(format!("{} has no table of flavors", profile.title))
            .hint("leave --offline out to list the cloud's flavors"));
    }

    let row = |name: &String| {
        let offer = provider.find_offer(profile.region.as_deref(), name)?;
        let price = offer.as_ref().and_then(|offer| offer.price);
        match (in_project().find(|it| it.flavor.name == *name), offer) {
            (Some(LiveFlavor { id, flavor }), offer) => {
                let gpus = flavor.gpus.or(offer.and_then(|offer| offer.flavor.gpus));
                Ok(Row { flavor: Flavor { gpus, ..flavor.clone() }, id: Some(id.clone()), price, access: Access::Open })
            }
            (None, Some(offer)) => {
                let access = match offer.access {
                    FlavorAccess::OnRequest(how) => Access::OnRequest(how),
                    FlavorAccess::Open if live.is_some() => Access::Absent,
                    FlavorAccess::Open if profile.flavors.contains(name) => Access::Open,
                    FlavorAccess::Open => Access::Unlisted,
                };
                Ok(Row { flavor: offer.flavor, id: None, price, access })
            }
            (None, None) => Err(Problem::new(format!("there is no flavor `{name}`")).hint(
                nearest(name, known().map(String::as_str))
                    .map_or("leave the names out to list all flavors".to_owned(), |near| {
                        format!("did you mean `{near}`?")
                    }),
            )),
        }
    };
    let names = if wanted.is_empty() { known().collect_vec() } else { wanted.iter().collect() };
    let mut rows: Vec<_> = names.into_iter().unique().map(row).try_collect()?;
    rows.sort_by_key(|Row { flavor, .. }| {
        (flavor.gpus.unwrap_or(0), flavor.cores, flavor.memory_mib, flavor.disk_gib, flavor.name.clone())
    });
    Ok(rows)
}
