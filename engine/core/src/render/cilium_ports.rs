//! The ports at which Cilium's parts listen on a node, as `cilium_values` sets them.

use serde_json::Value;

use crate::spec::AddonSettings;

/// The parts that serve metrics on the node's own address, each with its default port.
const METRICS: [(&str, u16); 3] = [("prometheus", 9962), ("operator.prometheus", 9963), ("envoy.prometheus", 9964)];

fn port(settings: &AddonSettings, path: &str) -> Option<u16> {
    let port = match settings.cilium(path) {
        // An address to listen at, such as `:4244`.
        Value::String(text) => text.rsplit(':').next()?.parse().ok(),
        other => other.as_u64()?.try_into().ok(),
    };
    port.filter(|port| *port != 0)
}

/// The tunnel's purpose in the firewall's rules, and its UDP port.
pub(super) fn tunnel(settings: &AddonSettings) -> (&'static str, u16) {
    let (purpose, default) = match settings.cilium("tunnelProtocol").as_str() {
        Some("geneve") => ("Cilium's Geneve", 6081),
        _ => ("Cilium's VXLAN", 8472),
    };
    (purpose, port(settings, "tunnelPort").unwrap_or(default))
}

pub(super) fn health(settings: &AddonSettings) -> u16 {
    port(settings, "clusterHealthPort").unwrap_or(4240)
}

/// The TCP ports of the parts that `cilium_values` turns on, each with its purpose.
pub(super) fn of_parts(settings: &AddonSettings) -> Vec<(&'static str, u16)> {
    let mut ports = Vec::new();
    let mut add = |is_on: bool, purpose, path: &str, default| {
        ports.extend(is_on.then(|| (purpose, port(settings, path).unwrap_or(default))));
    };
    let has_hubble = settings.cilium_has("hubble");
    add(has_hubble, "Hubble", "hubble.listenAddress", 4244);
    let lists_metrics = settings.cilium("hubble.metrics.enabled").as_array().is_some_and(|it| !it.is_empty());
    let has_metrics = has_hubble && (lists_metrics || settings.cilium_has("hubble.metrics.dynamic"));
    add(has_metrics, "Hubble's metrics", "hubble.metrics.port", 9965);
    for (part, default) in METRICS {
        let is_wanted = settings.cilium_has(part) || settings.cilium_has(&format!("{part}.serviceMonitor"));
        add(is_wanted, "Cilium's metrics", &format!("{part}.port"), default);
    }
    let authenticates = settings.cilium_has("authentication.mutual.spire");
    add(authenticates, "Cilium's mutual authentication", "authentication.mutual.port", 4250);
    ports
}
