//! RKE2's drop-in files. It reads them in order of name, and the last value of a key wins.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::placeholders::Placeholders;
use super::{ManagedFile, Renderer, SUPERVISOR_PORT, TakesEffect, snapshots, yaml};
use crate::blueprint::Node;
use crate::cloud::{Detail, Role};
use crate::node::Digest;
use crate::problem::Problem;
use crate::secret::{Secret, mask};
use crate::spec::{Cluster, Pool, Rke2Value};
use crate::state::State;

const FOLDER: &str = "/etc/rancher/rke2/config.yaml.d";
/// The drop-in that holds the server token.
pub const SERVER_CONFIG: &str = "/etc/rancher/rke2/config.yaml.d/20-server.yaml";
/// The drop-in with the address and the token that a node joins with.
pub const JOIN_CONFIG: &str = "/etc/rancher/rke2/config.yaml.d/30-join.yaml";
const PASSWORD: &str = "/etc/rancher/node/password";

/// The charts that are always disabled: telemetry and RuntimeClasses. A version that lacks a chart ignores its name.
const UNWANTED: [&str; 2] = ["rke2-security-responder", "rke2-runtimeclasses"];
/// The charts that RKE2 disables with `cni: cilium`.
const OTHER_NETWORKS: [&str; 5] = ["rke2-calico", "rke2-calico-crd", "rke2-canal", "rke2-flannel", "rke2-multus"];
const INGRESS: [&str; 3] = ["rke2-ingress-nginx", "rke2-traefik", "rke2-traefik-crd"];
const GATEWAY_API: &str = "rke2-gateway-api-crd";
const INGRESS_KEY: &str = "ingress-controller";

pub(super) fn files(
    renderer: &Renderer,
    node: &Node,
    placeholders: &mut Placeholders,
) -> Result<Vec<ManagedFile>, Problem> {
    let mut files = vec![
        drop_in(
            "the machine's address or ID",
            "10-node",
            &node_config(renderer, node, placeholders),
            TakesEffect::Restart,
        )?,
        drop_in("labels or taints", "15-registration", &registration(renderer, node), TakesEffect::Live)?,
        ManagedFile::private(
            "the node's password",
            PASSWORD,
            password(renderer.state, node, placeholders),
            TakesEffect::Live,
        ),
        drop_in(
            "rke2_config",
            "50-user",
            &user_config(&node.template.pool, renderer.state.is_none()),
            TakesEffect::Restart,
        )?,
    ];
    if node.role() == Role::Server {
        files.push(ManagedFile::private(
            "the servers' addresses, token or add-ons",
            SERVER_CONFIG,
            yaml(&server_config(renderer, node, placeholders))?,
            TakesEffect::Restart,
        ));
        files.extend(snapshots::files(renderer, placeholders)?);
    }
    // The first server starts without this file, and gets it once the cluster is bootstrapped and has a CA.
    if renderer.state.is_none_or(|state| state.ca().is_some()) {
        files.push(join_file(renderer, node, placeholders)?);
    }
    Ok(files)
}

pub(super) fn join_file(
    renderer: &Renderer,
    node: &Node,
    placeholders: &mut Placeholders,
) -> Result<ManagedFile, Problem> {
    drop_in(
        "the address or token to join with",
        "30-join",
        &join_config(renderer, node, placeholders),
        TakesEffect::Live,
    )
}

/// Whether a server's settings disable one of RKE2's own charts. RKE2 then uninstalls it.
pub fn is_chart_disabled(cluster: &Cluster, servers: &Pool, chart: &str) -> bool {
    let is_chosen_ingress = servers.rke2_words(INGRESS_KEY).any(|name| chart.starts_with(&format!("rke2-{name}")));
    servers.rke2_words("disable").any(|name| name == chart)
        || (INGRESS.contains(&chart) && !is_chosen_ingress)
        || (chart == GATEWAY_API && !cluster.addons.gateway_api_crd)
}

/// Whether the cluster runs one of the charts that come with RKE2.
pub(super) fn runs_bundled_chart(cluster: &Cluster, chart: &str) -> bool {
    let mut servers = cluster.pools.iter().filter(|pool| pool.role == Role::Server);
    !UNWANTED.contains(&chart)
        && !OTHER_NETWORKS.contains(&chart)
        && servers.any(|servers| !is_chart_disabled(cluster, servers, chart))
}

pub(super) fn drop_in(
    cause: &'static str,
    name: &str,
    config: &Value,
    effect: TakesEffect,
) -> Result<ManagedFile, Problem> {
    Ok(ManagedFile::private(cause, format!("{FOLDER}/{name}.yaml"), yaml(config)?, effect))
}

/// The labels and taints that a Node registers with. RKE2 sets taints only at the first registration, and never removes
/// a label. So later changes to both go through the Kubernetes API.
fn registration(renderer: &Renderer, node: &Node) -> Value {
    let labels = node.labels().iter().map(|(key, value)| format!("{key}={value}")).collect_vec();
    let lists = [("node-label", labels), ("node-taint", renderer.blueprint.taints(node))];
    lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(key, list)| (key.to_owned(), json!(list))).collect()
}

/// The node's password, derived from its name. RKE2 would generate a random one, and the cluster would then reject the
/// name from any other root disk: after a rebuild, or in a snapshot from before a replacement.
fn password(state: Option<&State>, node: &Node, placeholders: &mut Placeholders) -> String {
    let derived = state.map(|state| Secret::new(Digest::of(format!("{} {}", state.node_secret.expose(), node.name)).0));
    placeholders.fill(derived.as_ref().map(Secret::expose), "node password") + "\n"
}

fn node_config(renderer: &Renderer, node: &Node, placeholders: &mut Placeholders) -> Value {
    let mut config = Map::new();
    config.insert("node-name".into(), json!(node.name));
    // Without `node-ip`, a server that holds the VIP could choose the VIP as its address.
    config.insert(
        "node-ip".into(),
        json!(placeholders.fill(renderer.inventory.ip(&node.interface()), "private address")),
    );
    if renderer.addons.cloud_controller {
        config.insert("cloud-provider-name".into(), json!("external"));
        // Without the machine's ID, the cloud controller looks it up by name, and fails if two clusters share a name.
        let provider_id = match renderer.inventory.get(&node.machine()).map(|machine| &machine.detail) {
            Some(Detail::ProviderId(id)) => Some(id.clone()),
            Some(_) => None,
            None => Some(placeholders.leave("machine ID")),
        };
        config.extend(provider_id.map(|id| ("kubelet-arg".into(), json!([format!("provider-id={id}")]))));
    }
    config.into()
}

fn server_config(renderer: &Renderer, node: &Node, placeholders: &mut Placeholders) -> Value {
    let network = &renderer.blueprint.cluster.network;
    let addons = &renderer.blueprint.cluster.addons;
    let gateway_api = (!addons.gateway_api_crd).then_some(&GATEWAY_API);
    let wants_ingress = node.template.pool.rke2_config.contains_key(INGRESS_KEY);
    let topology = &renderer.blueprint.topology;
    let mut names = Vec::from_iter(topology.endpoint_key().map(|_| renderer.endpoint(placeholders)));
    let public = topology.api_address.clone().into_iter().chain(node.address());
    names.extend(public.map(|address| placeholders.fill(renderer.inventory.ip(&address), "floating IP")));
    json!({
        "token": token(renderer.state, Role::Server, placeholders),
        "agent-token": token(renderer.state, Role::Agent, placeholders),
        "tls-san": names,
        "cluster-cidr": network.pod_cidr,
        "service-cidr": network.service_cidr,
        "cni": "cilium",
        "disable-kube-proxy": !addons.kube_proxy,
        "disable-cloud-controller": renderer.addons.cloud_controller,
        INGRESS_KEY: "none",
        "disable": gateway_api.into_iter().chain(&UNWANTED).chain(INGRESS.iter().filter(|_| !wants_ingress)).collect_vec(),
    })
}

/// The token includes the CA's hash, so that a joining node gives its password only to this cluster.
fn join_config(renderer: &Renderer, node: &Node, placeholders: &mut Placeholders) -> Value {
    let ca = placeholders.fill(renderer.state.and_then(State::ca).map(|ca| &ca.0), "CA hash");
    let user = match node.role() {
        Role::Server => "server",
        Role::Agent => "node",
    };
    json!({
        "server": format!("https://{}:{SUPERVISOR_PORT}", renderer.endpoint(placeholders)),
        "token": format!("K10{ca}::{user}:{}", token(renderer.state, node.role(), placeholders)),
    })
}

/// `key+` adds the user's list to ours, where `key` would erase ours.
fn user_config(pool: &Pool, is_preview: bool) -> Value {
    let entry = |(key, value): (&String, &Rke2Value)| match value {
        Rke2Value::List(_) if key != INGRESS_KEY => (format!("{key}+"), json!(value)),
        // Some keys, such as `datastore-endpoint`, hold secrets.
        Rke2Value::Text(text) if is_preview => (key.clone(), json!(mask(text))),
        _ => (key.clone(), json!(value)),
    };
    pool.rke2_config.iter().map(entry).collect::<Map<_, _>>().into()
}

fn token(state: Option<&State>, role: Role, placeholders: &mut Placeholders) -> String {
    match role {
        Role::Server => placeholders.fill(state.map(|state| state.server_token.expose()), "server token"),
        Role::Agent => placeholders.fill(state.map(|state| state.agent_token.expose()), "agent token"),
    }
}
