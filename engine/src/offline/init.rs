//! `rke2w init`

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::cloud::{Description, Flavor, FlavorAccess, Offer, Profile};
use rke2w_core::node::PublicKey;
use rke2w_core::plan::Scope;
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::spec::public_keys;
use rke2w_system::{gitignore, text_file};
use serde_json::json;

use crate::project::Project;
use crate::view::starter::Starter;
use crate::{Common, files, terminal, view};

/// The public keys to look for in `~/.ssh`, in order of preference.
const USUAL_KEYS: [&str; 5] = ["id_ed25519.pub", "id_ed25519_sk.pub", "id_ecdsa.pub", "id_ecdsa_sk.pub", "id_rsa.pub"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Cores and GiB of memory: RKE2's minimum for a server, and its recommendation for an agent.
const SERVER_SIZE: (u32, u64) = (2, 4);
const AGENT_SIZE: (u32, u64) = (4, 8);

pub const IGNORED: [gitignore::Entry; 8] = [
    gitignore::KUBECONFIG,
    (".rke2w/", "The encrypted state, with which rke2w reaches the cluster."),
    ("*openrc*", "Logins to the cloud."),
    ("*clouds.y*ml", ""),
    ("clouds.json", ""),
    ("secure.yaml", ""),
    ("secure.yml", ""),
    ("secure.json", ""),
];

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(default_value = "demo")]
    name: String,
    /// The cloud's region [default: from the login, else the provider]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// An address or range that may reach SSH and the API; can be repeated [default: ask]
    #[arg(long, value_name = "RANGE")]
    access: Vec<String>,
    /// Your SSH public key [default: the one in ~/.ssh]
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let file = common.source.file();
    if file.symlink_metadata().is_ok() {
        let problem = Problem::new(format!("{} exists already", file.display()));
        return Err(problem.hint("edit it, or name another file with --file").into());
    }
    let (provider_name, provider) = common.source.named_provider()?;
    let profile = provider.describe(args.region.as_deref())?;
    let offers = open_offers(&provider, &profile)?;
    let starter = Starter {
        name: &args.name,
        provider: &provider_name,
        region: args.region.as_deref(),
        allowed: &allowed(args)?,
        key: public_key(args.ssh_key.as_deref())?,
        server: cheapest(&offers, SERVER_SIZE),
        agent: cheapest(&offers, AGENT_SIZE),
        profile: &profile,
    };
    let text = starter.text();

    let draft =
        Project::read(&common.source, rke2w_core::spec::Depth::Whole, &files::Unsaved { file, text: text.clone() });
    let plan = draft.and_then(|project| project.plan_offline(Scope::Cluster)).map_err(|mut findings| {
        findings.errors = findings.errors.into_iter().map(|problem| problem.during("nothing was written")).collect();
        findings
    })?;

    let gitignore = file.with_file_name(".gitignore");
    // The .gitignore is written first, so that there is never a `cluster.yaml` whose secrets git would commit.
    gitignore::add(&gitignore, &IGNORED)?;
    File::create_new(file)
        .and_then(|mut new| new.write_all(text.as_bytes()))
        .map_err(|error| files::cannot_write(file, &error))?;

    let warnings = plan.warnings.iter().cloned().chain(starter.gaps()).collect_vec();
    if common.json {
        let mut result = view::json::failure(&Findings { errors: Vec::new(), warnings });
        result["files"] = json!([file.to_string_lossy(), gitignore.to_string_lossy()]);
        return Ok(terminal::print_json(&result)?);
    }
    terminal::warn(warnings);
    Ok(terminal::print(&format!(
        "Wrote {}, with {}, and {}.\nRead it through. Then `rke2w plan --offline` shows what it makes and costs.\n",
        file.display(),
        view::plan::census(&plan.blueprint),
        gitignore.display()
    ))?)
}

fn open_offers(provider: &dyn Profile, profile: &Description) -> Result<Vec<Offer>, Problem> {
    let offers = profile.flavors.iter().map(|name| provider.find_offer(profile.region.as_deref(), name));
    offers.flatten_ok().filter_ok(|offer| offer.access == FlavorAccess::Open).collect()
}

fn cheapest(offers: &[Offer], (cores, memory_gib): (u32, u64)) -> Option<Flavor> {
    let fitting = offers.iter().filter(|Offer { flavor, .. }| {
        flavor.cores >= cores && flavor.memory_mib >= memory_gib * 1024 && flavor.gpus.unwrap_or(0) == 0
    });
    let cost = |offer: &&Offer| (offer.price.map_or(u64::MAX, |it| it.0), offer.flavor.cores, offer.flavor.memory_mib);
    fitting.min_by_key(cost).map(|offer| offer.flavor.clone())
}

fn public_key(named: Option<&Path>) -> Result<Option<PublicKey>, Problem> {
    let usual = || {
        let folder = dirs::home_dir()?.join(".ssh");
        USUAL_KEYS.iter().map(|name| folder.join(name)).find(|path| path.exists())
    };
    let Some(path) = named.map(Path::to_owned).or_else(usual) else { return Ok(None) };
    let hint = "name a `.pub` file with --ssh-key";
    let text =
        text_file::read(&path, MAX_FILE_BYTES).map_err(|error| rke2w_core::text::unreadable(&path, &error, hint))?;
    let key = public_keys(&text, &path.display().to_string())?.into_iter().exactly_one();
    key.map(Some).map_err(|_| Problem::new(format!("{} holds several keys", path.display())).hint(hint))
}

/// Nothing is open to the world unless the user types that, and rke2w asks no other host for this computer's address.
fn allowed(args: &Args) -> Result<Vec<String>, Problem> {
    if !args.access.is_empty() {
        return Ok(args.access.clone());
    }
    let answer = terminal::ask("Which public addresses or ranges may reach SSH and the Kubernetes API?");
    let ranges = answer.iter().flat_map(|line| line.split([' ', ','])).filter(|range| !range.is_empty());
    Some(ranges.map(str::to_owned).collect_vec()).filter(|ranges| !ranges.is_empty()).ok_or_else(|| {
        Problem::new("no address may reach the cluster, so nothing was written")
            .hint("pass --access with the public address or the range that you connect from")
    })
}
