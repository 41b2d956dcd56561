//! `cilium_values`. Helm skips a value that the chart does not use, and a chart that fails leaves a new cluster with no
//! network. The planner checks what depends on the cloud.

use super::Review;
use crate::spec::Cluster;
use crate::spec::reading::fields::Flaw;
use crate::spec::reading::report::Report;
use crate::spec::rke2::addons::CILIUM_FIELDS;

const OTHER_CLOUDS: [&str; 4] = ["eni", "azure", "gke", "alibabacloud"];
/// The parts that the chart refuses to have a ServiceMonitor for while its CRD is missing.
const MONITORED: [&str; 4] = ["prometheus", "operator.prometheus", "envoy.prometheus", "hubble.relay.prometheus"];

fn setting(path: &str) -> String {
    format!("cilium_values.{path}")
}

pub(super) fn check(cluster: &Cluster, review: &mut Review) {
    let values = &cluster.addons.cilium_values;
    for (path, flaw) in CILIUM_FIELDS.flaws(values) {
        let hint = match flaw {
            Flaw::WrongType(problem) => {
                review.tell(Report::refuse, &setting(&path), problem);
                continue;
            }
            Flaw::Misspelt(meant) => format!("did you mean `{meant}`?"),
            // The table has only the commonest values below the top level.
            Flaw::Unknown if !values.contains_key(&path) => continue,
            Flaw::Unknown if path.contains('.') => "write a key for each level, as in `a: { b: c }`".to_owned(),
            Flaw::Unknown => "check it against the values of the chart rke2-cilium".to_owned(),
        };
        review.warn(&setting(&path), "rke2w knows no such value, and the chart skips one that it does not use", hint);
    }
    check_datapath(cluster, review);
    check_parts(cluster, review);
}

fn check_datapath(cluster: &Cluster, review: &mut Review) {
    let (addons, value) = (&cluster.addons, |path: &str| cluster.addons.cilium(path));
    let mut refuse_if = |is_wrong: bool, path: &str, cause: &str, hint: &str| {
        if is_wrong {
            review.refuse(&setting(path), cause, hint);
        }
    };
    let is_unset_or = |path, words: &[&str]| value(path).as_str().is_none_or(|it| it.is_empty() || words.contains(&it));

    for (path, words) in [("tunnelProtocol", ["vxlan", "geneve"]), ("routingMode", ["tunnel", "native"])] {
        let hint = format!("write `{}`", words.join("` or `"));
        refuse_if(!is_unset_or(path, &words), path, "Cilium has no such choice", &hint);
    }
    let is_no_port = value("tunnelPort").as_i64().is_some_and(|port| u16::try_from(port).is_err());
    refuse_if(is_no_port, "tunnelPort", "this is not a port", "write a number from 1 to 65535");
    let hint = "use `tunnelProtocol` and `routingMode`";
    refuse_if(!is_unset_or("tunnel", &[]), "tunnel", "the chart no longer takes this value", hint);
    let hint = "remove it: Cilium reaches the API through each node's own port";
    refuse_if(!is_unset_or("k8sServiceHostRef.name", &[]), "k8sServiceHostRef", "rke2w sets the API's address", hint);
    for path in ["agent", "ipv4.enabled"] {
        refuse_if(*value(path) == false, path, "the cluster would have no network", "remove it");
    }
    for cloud in OTHER_CLOUDS {
        let is_used = addons.cilium_has(cloud) || *value("ipam.mode") == cloud;
        let path = if addons.cilium_has(cloud) { cloud } else { "ipam.mode" };
        refuse_if(is_used, path, "this needs the API of another cloud", "remove it");
    }
    let lacks_ipv6_range = addons.cilium_has("ipv6") && is_unset_or("ipam.mode", &["kubernetes"]);
    let cause = "Cilium would wait for an IPv6 range for each node, and the cluster has only IPv4";
    refuse_if(lacks_ipv6_range, "ipv6.enabled", cause, "remove it");

    let is_native = *value("routingMode") == "native";
    let masquerades = *value("enableIPv4Masquerade") != false && !addons.cilium_has("ipMasqAgent");
    let has_range = !is_unset_or("ipv4NativeRoutingCIDR", &[]) || *value("nativeRoutingCIDRFromClusterPool") == true;
    let hint = format!("add `ipv4NativeRoutingCIDR: {}`", cluster.network.pod_cidr);
    refuse_if(is_native && masquerades && !has_range, "routingMode", "native routing needs the pods' range", &hint);

    let returns_directly = matches!(value("loadBalancer.mode").as_str(), Some("dsr" | "hybrid")) && !addons.kube_proxy;
    let uses_geneve = *value("tunnelProtocol") == "geneve" && *value("loadBalancer.dsrDispatch") == "geneve";
    let (cause, hint) = (
        "in a tunnel, Cilium starts with direct server return only over Geneve",
        "add `tunnelProtocol: geneve` and `loadBalancer: { dsrDispatch: geneve }`",
    );
    refuse_if(returns_directly && !is_native && !uses_geneve, "loadBalancer.mode", cause, hint);

    if is_native && *value("autoDirectNodeRoutes") != true && !addons.cilium_has("bgpControlPlane") {
        let hint = "add `autoDirectNodeRoutes: true`, unless your router has a route to each node's pods";
        review.warn(&setting("routingMode"), "nothing routes the pods' traffic between the nodes", hint);
    }
}

fn check_parts(cluster: &Cluster, review: &mut Review) {
    let (addons, has) = (&cluster.addons, |part: &str| cluster.addons.cilium_has(part));
    let needs_relay = has("hubble.ui") && !has("hubble.ui.standalone");
    for (part, is_on, needed) in
        [("hubble.relay", has("hubble.relay"), "hubble"), ("hubble.ui", needs_relay, "hubble.relay")]
    {
        if is_on && !has(needed) {
            let cause = format!("the chart fails unless `{needed}` is on too");
            review.refuse(&setting(part), cause, format!("set `enabled: true` under `{needed}`"));
        }
    }
    let has_id = addons.cilium("cluster.id").as_i64().is_some_and(|id| id != 0);
    if has_id && addons.cilium("cluster.name").as_str().is_none_or(|name| name == "default") {
        review.refuse(&setting("cluster.id"), "the chart fails with an ID and no name", "add `name` under `cluster`");
    }

    let is_monitored = |part: &&str| has(&format!("{part}.serviceMonitor"));
    let trusts_crds = *addons.cilium("prometheus.serviceMonitor.trustCRDsExist") == true;
    if let Some(part) = MONITORED.into_iter().find(is_monitored).filter(|_| !trusts_crds) {
        let cause = "the chart fails until the cluster has Prometheus's CRDs, so a new cluster would get no network";
        let hint = "turn it on only once the Prometheus operator is installed";
        review.warn(&setting(&format!("{part}.serviceMonitor")), cause, hint);
    }
    let has_crds =
        || cluster.manifests.iter().any(|it| it.contents.contains("gatewayclasses.gateway.networking.k8s.io"));
    if has("gatewayAPI") && !addons.gateway_api_crd && !has_crds() {
        let hint = "set `gateway_api_crd: true`, or list the CRDs under `manifests`";
        review.warn(&setting("gatewayAPI"), "nothing installs the Gateway API's CRDs", hint);
    }
    for part in ["gatewayAPI", "l2announcements"].into_iter().filter(|part| has(part) && addons.kube_proxy) {
        let cause = "this works only where Cilium replaces kube-proxy";
        review.warn(&setting(part), cause, "remove it, or make the cluster without `kube_proxy`");
    }
}
