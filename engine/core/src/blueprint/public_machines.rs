//! Refuses the settings that cannot work on a cloud where each machine has its own public address, and no router or
//! load balancer stands in front of it.

use super::Sources;
use crate::problem::Findings;
use crate::spec::{FloatingIp, Ingress, Lan, Tuning};

pub(super) fn check(sources: &Sources, findings: &mut Findings) {
    let (cluster, title) = (sources.cluster, &sources.profile.title);
    let (network, ingress) = (&cluster.network, cluster.load_balancers.ingress.as_ref());
    let mut refuse = |is_asked: bool, path: &str, reason: &str| {
        if is_asked {
            let problem = sources.problem(path, format!("`{path}` is unsupported on {title}, where {reason}"));
            findings.error(problem.hint("remove it"));
        }
    };

    let own_address = "each machine has a public address already";
    refuse(network.is_public(), "network.public", own_address);
    for pool in &cluster.pools {
        refuse(pool.machine.floating_ips, &format!("{}.floating_ips", pool.path), own_address);
    }
    let is_existing = matches!(network.lan, Lan::Existing(_));
    refuse(is_existing, "network.existing", "rke2w chooses the nodes' addresses, and could take another machine's");
    let has_resolvers = matches!(network.lan, Lan::Own { dns_servers: Some(_), .. });
    refuse(has_resolvers, "network.dns_servers", "the resolvers come with the public address");
    refuse(cluster.security_groups == Some(false), "security_groups", "the cloud always filters the public side");
    let has_clients = !cluster.access.client_groups.is_empty();
    refuse(has_clients, "access.client_groups", "no group filters the private network");
    refuse(cluster.load_balancers.api == Some(true), "load_balancers.api", "no load balancer leads to chosen machines");

    let ingress_address = ingress.map_or(FloatingIp::None, |ingress| ingress.floating_ip);
    for (path, choice) in [("network.floating_ip", network.floating_ip), ("load_balancers.ingress", ingress_address)] {
        let is_lacking = choice == FloatingIp::New && !sources.profile.capabilities.shared_addresses;
        refuse(is_lacking, path, "machines cannot share a public address");
    }
    let foreign = "rke2w would have to change the health check of your address";
    refuse(matches!(network.floating_ip, FloatingIp::Existing(_)), "network.floating_ip", foreign);
    refuse(matches!(ingress_address, FloatingIp::Existing(_)), "load_balancers.ingress.floating_ip", foreign);

    let Some(Ingress { http_port, https_port, proxy_protocol, floating_ip, tuning, .. }) = ingress else { return };
    let Ingress { tuning: Tuning { idle_seconds, connect_seconds, .. }, .. } = Ingress::default();
    for (is_asked, key) in [
        (*floating_ip == FloatingIp::None, "floating_ip"),
        (*http_port != 80, "http_port"),
        (*https_port != 443, "https_port"),
        (*proxy_protocol, "proxy_protocol"),
        (tuning.idle_seconds != idle_seconds, "idle_timeout"),
        (tuning.connect_seconds != connect_seconds, "connect_timeout"),
        (tuning.connection_limit.is_some(), "connection_limit"),
    ] {
        let reason = "the ingress is a public address that forwards packets unchanged";
        refuse(is_asked, &format!("load_balancers.ingress.{key}"), reason);
    }
}
