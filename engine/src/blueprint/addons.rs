//! Whether the cloud and the version of RKE2 can give what the add-ons' settings ask for.

use super::{Sources, choose_from};
use crate::problem::Findings;
use crate::spec::Rke2Version;

pub(super) fn check(sources: &Sources, version: Rke2Version, findings: &mut Findings) {
    let (addons, has) = (&sources.cluster.addons, sources.profile.capabilities);
    if addons.gateway_api_crd && !version.has_gateway_api_chart() {
        let problem = sources.problem("gateway_api_crd", format!("{version} does not bring the Gateway API CRDs"));
        let hint = format!("set `rke2_version` to {}, or list the CRDs under `manifests`", Rke2Version::NEWEST);
        findings.error(problem.hint(hint));
    }

    let optional = [
        (has.volumes, "volumes", "claims stay pending", "storage_classes", addons.storage_classes.is_some()),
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
