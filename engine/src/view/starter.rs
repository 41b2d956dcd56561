//! The `cluster.yaml` that `init` writes. It is a text template with quoted values, as no serializer writes comments.

use itertools::Itertools;
use rke2w_core::cloud::{Description, Flavor};
use rke2w_core::node::PublicKey;
use rke2w_core::problem::Problem;
use rke2w_core::secret::mask;

const BOOT_VOLUME_GIB: u32 = 10;
const RKE2_VOLUME_GIB: u32 = 20;
/// Common names for the user to correct, used if the profile has no default image or no fitting flavor.
const GUESSED_IMAGE: &str = "Ubuntu 24.04";
const GUESSED_FLAVOR: &str = "m1.medium";
const GUESSED_NETWORK: &str = "
# Put in your own network, and addresses that nothing else there uses.
network:
  existing: { network: NAME, subnet: 192.0.2.0/24 }
  addresses: [192.0.2.20-192.0.2.39]
  vip: 192.0.2.10
  gateway: 192.0.2.1
  dns_servers: [192.0.2.1]
";
const NO_OBJECT_STORE: &str = "
# This cloud has no object store for etcd's snapshots, so choose one of these.
# Snapshots that stay on the servers are lost with them.
# etcd_snapshots:
#   s3:
#     endpoint: https://s3.example.com
#     bucket: NAME
#     access_key: { env: SNAPSHOT_KEY }
#     access_secret: { env: SNAPSHOT_SECRET }
# etcd_snapshots: { object_store: false }
";

pub struct Starter<'a> {
    pub name: &'a str,
    pub provider: &'a str,
    pub region: Option<&'a str>,
    pub profile: &'a Description,
    pub allowed: &'a [String],
    pub key: Option<PublicKey>,
    pub server: Option<Flavor>,
    pub agent: Option<Flavor>,
}

impl Starter<'_> {
    pub fn text(&self) -> String {
        let (name, provider) = (scalar(self.name), scalar(self.provider));
        let title = mask(&self.profile.title).replace('\n', " ");
        let region = match (self.region, &self.profile.region) {
            (Some(region), _) => format!("region: {}", scalar(region)),
            (None, default) => {
                format!(
                    "# The region is the login's, unless it is set here.\n# region: {}",
                    scalar(default.as_deref().unwrap_or("NAME"))
                )
            }
        };
        let image = match &self.profile.defaults.image {
            Some(image) => format!("# An Ubuntu or Debian image, by name or ID.\nimage: {}", scalar(image)),
            None => format!(
                "# A guess: `rke2w plan` lists the cloud's images if it has no such one.\nimage: {GUESSED_IMAGE}"
            ),
        };
        let allowed = self.allowed.iter().map(|range| format!("    - {}", scalar(range))).join("\n");
        let key = match &self.key {
            Some(key) => format!("ssh:\n  authorized_keys:\n    - {}", scalar(&key.to_string())),
            None => "# ssh:\n#   authorized_keys: [./keys/me.pub]".to_owned(),
        };
        let network = if self.profile.capabilities.needs_static_addresses() { GUESSED_NETWORK } else { "" };
        let snapshots = if self.profile.capabilities.buckets { "" } else { NO_OBJECT_STORE };
        let zones = if self.profile.zones.len() > 1 { "    zones: all\n" } else { "" };
        let (server, agent) = (self.machine(self.server.as_ref()), self.machine(self.agent.as_ref()));
        format!(
            "\
# An RKE2 cluster on {title}.
# `rke2w validate` checks this file, `rke2w plan` shows what it makes, and
# `rke2w apply` makes it. For completion in an editor, run
# `rke2w schema > cluster.schema.json` here, and start this file with the
# comment `yaml-language-server: $schema=./cluster.schema.json`.

# Nodes are named <name>-<pool>-<number>.
name: {name}
provider: {provider}
{region}

{image}
{network}
# Who may reach SSH. The Kubernetes API admits the same, unless `api` is set.
access:
  ssh:
{allowed}
{snapshots}
# Public keys for plain SSH. `rke2w ssh` uses a key of rke2w's own.
{key}

# The control plane. Three servers survive the loss of one; one does for trials.
servers:
  - name: server
    count: 3
{zones}{server}
# Where workloads run. `rke2w flavors` lists the sizes and their prices.
agents:
  - name: pool
    count: 1
{agent}    # labels: {{ tier: web }}

# Files or folders of Kubernetes objects for the cluster to hold.
# manifests: [./manifests]
"
        )
    }

    /// What the user still has to fill in.
    pub fn gaps(&self) -> impl Iterator<Item = Problem> {
        let title = &self.profile.title;
        let image = self.profile.defaults.image.is_none().then(|| {
            Problem::new(format!("{title} has no default image, so `image` is a guess"))
                .hint("set it to the name of an Ubuntu or Debian image of your cloud")
        });
        let flavor = (self.server.is_none() || self.agent.is_none()).then(|| {
            Problem::new(format!("{title} lists no fitting flavor, so `flavor` is a guess"))
                .hint("choose from those of `rke2w flavors`")
        });
        let key = self.key.is_none().then(|| {
            Problem::new("there is no public key in ~/.ssh, so only `rke2w ssh` will reach the nodes")
                .hint("for plain SSH, add yours under `ssh.authorized_keys`")
        });
        let network = self.profile.capabilities.needs_static_addresses().then(|| {
            Problem::new(format!("{title} makes no network, so `network` is only an example"))
                .hint("put in the one that the machines are to join")
        });
        [image, flavor, network, key].into_iter().flatten()
    }

    fn machine(&self, flavor: Option<&Flavor>) -> String {
        let name = flavor.map_or(format!("{GUESSED_FLAVOR} # A guess."), |flavor| scalar(&flavor.name));
        let own_disk_gib = flavor.map_or(0, |flavor| flavor.disk_gib);
        let needs_volume_for = |gib| self.profile.capabilities.volumes && own_disk_gib < gib;
        let mut text = format!("    flavor: {name}\n");
        if needs_volume_for(BOOT_VOLUME_GIB) {
            text += &format!("    boot_volume: {{ size: {BOOT_VOLUME_GIB} }} # GiB, for the system\n");
        }
        if needs_volume_for(BOOT_VOLUME_GIB + RKE2_VOLUME_GIB) {
            text += &format!(
                "    rke2_volume: {{ size: {RKE2_VOLUME_GIB} }} # GiB, for RKE2's data, images and emptyDirs\n"
            );
        }
        text
    }
}

/// Formats text as a one-line YAML scalar: unquoted if the serializer would leave it so, otherwise as a JSON string.
fn scalar(text: &str) -> String {
    match serde_saphyr::to_string(&text) {
        Ok(bare) if bare.strip_suffix('\n') == Some(text) => text.to_owned(),
        _ => serde_json::Value::from(text).to_string(),
    }
}
