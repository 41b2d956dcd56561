//! Whether the cloud and the version of RKE2 can give what the add-ons' settings ask for.

use super::{Sources, choose_from};
use crate::cloud::Role;
use crate::problem::Findings;
use crate::spec::{Rke2Value, Rke2Version};

pub(super) fn check(sources: &Sources, version: Rke2Version, findings: &mut Findings) {
    let (addons, has) = (&sources.cluster.addons, sources.profile.capabilities);
    if addons.gateway_api_crd && !version.has_gateway_api_chart() {
        let problem = sources.problem("gateway_api_crd", format!("{version} does not bring the Gateway API CRDs"));
        let hint = format!("set `rke2_version` to {}, or list the CRDs under `manifests`", Rke2Version::NEWEST);
        findings.error(problem.hint(hint));
    }
    check_ingress_controller(sources, version, findings);

    let optional = [
        (
            has.volumes,
            "volumes",
            "PersistentVolumeClaims stay pending",
            "storage_classes",
            addons.storage_classes.is_some(),
        ),
        (
            has.load_balancers && !sources.cluster.network.is_public(),
            "load balancers",
            "`LoadBalancer` Services stay pending",
            "load_balancer_settings",
            !addons.load_balancer_settings.is_empty(),
        ),
    ];
    for (_, service, consequence, setting, is_set) in optional.into_iter().filter(|(offered, ..)| !offered) {
        let problem = sources.problem(setting, format!("the cloud has no {service} here, so {consequence}"));
        if is_set { findings.error(problem.hint(format!("remove `{setting}`"))) } else { findings.warn(problem) }
    }

    let Some(known) = sources.catalog().map(|catalog| &catalog.volume_types) else { return };
    for (index, class) in addons.storage_classes.iter().flatten().enumerate() {
        if let Some(name) = class.volume_type.as_ref().filter(|name| !known.contains(name)) {
            let message = format!("the project has no volume type `{name}`");
            let problem = sources.problem(&format!("storage_classes[{index}].type"), message);
            findings.error(problem.hint(choose_from(name, known.iter().map(String::as_str))));
        }
    }
}

fn check_ingress_controller(sources: &Sources, version: Rke2Version, findings: &mut Findings) {
    if version.can_run_ingress_nginx_alone() {
        return;
    }
    for pool in sources.cluster.pools.iter().filter(|pool| pool.role == Role::Server) {
        let Some(Rke2Value::List(items)) = pool.rke2_config.get("ingress-controller") else { continue };
        // RKE2 splits each item at its commas.
        let has = |controller| items.iter().flat_map(|item| item.split(',')).any(|name| name.trim() == controller);
        if has("ingress-nginx") && !has("traefik") {
            let path = format!("{}.rke2_config.ingress-controller", pool.path);
            let problem = sources.problem(&path, format!("{version} runs ingress-nginx only beside Traefik"));
            let hint = "write `[traefik, ingress-nginx]` while you move to Traefik, or keep `rke2_version` at 1.36";
            return findings.error(problem.hint(hint));
        }
    }
}
