//! `cluster.yaml` with every choice settled: by the user, else by what the state pinned, else by
//! the live catalog, else by the profile. Offline there is simply less to go by.

mod addons;
pub mod keys;
mod machine;
mod review;
mod site;

use std::sync::Arc;

use itertools::Itertools;

pub use self::machine::Template;
pub use self::site::CredentialSource;
use crate::cloud::{Catalog, Description, Identity, Key, Kind, Knowledge, Quota, Role};
use crate::problem::{Findings, Problem};
use crate::secret::Secret;
use crate::spec::{Cluster, Rke2Version, SecretSource, Secrets, Zones};
use crate::state::{Pins, Settings, State};

/// What a login shows.
#[derive(Debug, Clone)]
pub struct Account {
    pub identity: Identity,
    pub catalog: Catalog,
    pub quotas: Vec<Quota>,
    /// Those that `cluster.yaml` names.
    pub secrets: Secrets,
}

#[derive(Debug, Clone)]
pub struct Blueprint {
    pub cluster: Cluster,
    pub profile: Description,
    /// None offline.
    pub account: Option<Account>,
    pub pins: Pins,
    pub credential: CredentialSource,
    /// Servers first.
    pub nodes: Vec<Node>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub name: String,
    pub zone: Option<String>,
    pub template: Arc<Template>,
}

/// All that a choice may depend on.
struct Sources<'a> {
    cluster: &'a Cluster,
    knowledge: &'a dyn Knowledge,
    profile: &'a Description,
    account: Option<&'a Account>,
    state: Option<&'a State>,
}

impl Sources<'_> {
    fn catalog(&self) -> Option<&Catalog> {
        self.account.map(|account| &account.catalog)
    }

    fn pins(&self) -> Option<&Pins> {
        self.state.map(|state| &state.pins)
    }

    /// A problem with the setting at `path`.
    fn problem(&self, path: &str, message: impl std::fmt::Display) -> Problem {
        Problem::new(message).at(self.cluster.origin.place(path))
    }
}

impl Blueprint {
    /// Settles what it can, and leaves what is wrong in `findings`, so that the planner can add
    /// its own before any is shown. Fails only if the provider is broken.
    pub fn settle(
        cluster: &Cluster,
        knowledge: &dyn Knowledge,
        account: Option<Account>,
        state: Option<&State>,
        findings: &mut Findings,
    ) -> Result<Self, Problem> {
        let region = account.as_ref().map(|account| account.identity.region.as_str()).or(cluster.region.as_deref());
        let mut profile = knowledge.describe(region)?;
        if let Some(services) = account.as_ref().map(|account| account.identity.services) {
            profile.capabilities.volumes = services.volumes;
            profile.capabilities.load_balancers = services.load_balancers;
        }
        let sources = Sources { cluster, knowledge, profile: &profile, account: account.as_ref(), state };

        let mut pins = Pins {
            rke2_version: servers_version(&sources),
            default_image: default_image(&profile, state),
            images: sources.pins().map(|pins| pins.images.clone()).unwrap_or_default(),
            default_volume_type: site::default_volume_type(&sources),
            external_network: site::external_network(&sources, findings),
            security_groups: site::security_groups(&sources, findings),
            cloud_access: site::cloud_access(&sources, findings),
            addon_versions: sources.pins().map(|pins| pins.addon_versions.clone()).unwrap_or_default(),
        };
        let chosen = cluster.addons.overrides.iter().filter_map(|(name, it)| Some((name.clone(), it.version.clone()?)));
        pins.addon_versions.extend(chosen);
        addons::check(&sources, pins.rke2_version, findings);
        review::review(&sources, pins.security_groups, findings)?;

        let mut nodes = Vec::new();
        for pool in cluster.pools.iter().filter(|pool| pool.count > 0) {
            let template = Arc::new(Template::settle(&sources, pool, &mut pins, findings)?);
            // Servers take turns across pools, as they are often written one to a pool.
            let offset = if pool.role == Role::Server { nodes.len() } else { 0 };
            let mut zones = template.zones.iter().cycle().skip(offset).cloned();
            let names = cluster.nodes().filter(|(_, of, _)| of.name == pool.name).map(|(name, ..)| name);
            nodes.extend(names.map(|name| Node { name, zone: zones.next(), template: Arc::clone(&template) }));
        }

        let credential = site::credential(&sources, findings);
        Ok(Self { cluster: cluster.clone(), profile, account, pins, credential, nodes })
    }

    pub fn servers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().take_while(|node| node.role() == Role::Server)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn secret(&self, source: &SecretSource) -> Option<&Secret> {
        self.account.as_ref()?.secrets.get(source)
    }

    /// What a Node keeps from its first registration, or the cluster from its founding.
    pub fn enrolment(&self, node: &Node) -> Settings {
        let (pool, network) = (&node.template.pool, &self.cluster.network);
        let when = |is_on: bool| if is_on { "true".to_owned() } else { String::new() };
        let compared = pool.fixed_rke2_config().map(|(key, value)| (format!("rke2_config.{key}"), value.to_string()));
        let mut settings = settings([
            ("labels", pool.labels.iter().map(|(key, value)| format!("{key}={value}")).join(", ")),
            ("taints", pool.taints.iter().map(ToString::to_string).sorted().join(", ")),
            ("network.pod_cidr", network.pod_cidr.to_string()),
            ("network.service_cidr", network.service_cidr.to_string()),
            ("kube_proxy", when(self.cluster.addons.kube_proxy)),
            ("workloads_on_servers", when(self.cluster.workloads_on_servers && pool.role == Role::Server)),
        ]);
        settings.extend(compared);
        settings
    }
}

impl Node {
    pub fn role(&self) -> Role {
        self.template.pool.role
    }

    pub fn machine(&self) -> Key {
        Kind::Machine.key(&self.name)
    }

    pub fn interface(&self) -> Key {
        Kind::Interface.key(&self.name)
    }

    pub fn volume(&self) -> Option<Key> {
        self.template.rke2_volume.as_ref().map(|_| keys::volume(&self.name))
    }

    /// What only a new machine can change. An image counts by the name that the user wrote, so
    /// that a new build under that name replaces nothing.
    pub fn build(&self) -> Settings {
        let Template { pool, .. } = &*self.template;
        let text = |disk: &Option<_>| disk.as_ref().map(ToString::to_string).unwrap_or_default();
        let zones = match &pool.zones {
            Zones::Any => String::new(),
            Zones::All => "all".to_owned(),
            Zones::Named(zones) => zones.join(", "),
        };
        let gpu = pool.gpu.iter().flat_map(|gpu| gpu.driver.iter().chain([&gpu.toolkit]));
        settings([
            ("role", pool.role.to_string()),
            ("flavor", pool.flavor.clone()),
            ("image", self.template.image_name.clone()),
            ("rke2_version", self.template.rke2_version.to_string()),
            ("system_user", pool.system_user.clone().unwrap_or_default()),
            ("zones", zones),
            ("boot_volume", text(&self.template.boot_volume)),
            ("rke2_volume", text(&self.template.rke2_volume)),
            ("gpu", gpu.map(|package| [&package.name].into_iter().chain(&package.version).join("=")).join(", ")),
            ("provider_options", pool.provider_options.iter().map(|(key, value)| format!("{key}={value}")).join(", ")),
        ])
    }
}

/// The images to ask the catalog for: each as the user names it, and as it was pinned.
pub fn wanted_images(cluster: &Cluster, profile: &Description, state: Option<&State>) -> Vec<String> {
    let default = default_image(profile, state);
    let names = cluster.pools.iter().filter_map(|pool| pool.image.clone().or_else(|| default.clone()));
    let pinned = |name: &str| Some(state?.pins.images.get(name)?.0.clone());
    names.flat_map(|name| [pinned(&name), Some(name)]).flatten().unique().collect()
}

fn default_image(profile: &Description, state: Option<&State>) -> Option<String> {
    state.and_then(|state| state.pins.default_image.clone()).or_else(|| profile.defaults.image.clone())
}

fn servers_version(sources: &Sources) -> Rke2Version {
    let written =
        sources.cluster.pools.iter().filter(|pool| pool.role == Role::Server).find_map(|pool| pool.rke2_version);
    written.or(sources.pins().map(|pins| pins.rke2_version)).unwrap_or(Rke2Version::DEFAULT)
}

/// Leaves out what is not set, so that a setting which a later rke2w adds is no change.
fn settings<const N: usize>(all: [(&str, String); N]) -> Settings {
    all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// A hint for a name that is not among `known`.
pub fn choose_from<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const SHOWN: usize = 12;
    let listed = known.clone().sorted().dedup().collect_vec();
    let list = match listed.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ if listed.is_empty() => return "the cloud lists none; check the login's region and project".to_owned(),
        _ => listed.join(", "),
    };
    match crate::problem::nearest(name, known) {
        Some(nearest) => format!("did you mean `{nearest}`? There are: {list}"),
        None => format!("choose from: {list}"),
    }
}
