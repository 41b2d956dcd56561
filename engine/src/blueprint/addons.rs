//! Whether the cloud and the version of RKE2 can give what the add-ons' settings ask for.

use super::{Sources, choose_from};
use crate::problem::Findings;
use crate::spec::Rke2Version;

/// The first minor with the Gateway API CRDs in a chart of their own.
const GATEWAY_API_SINCE: u32 = 37;

pub(super) fn check(sources: &Sources, version: Rke2Version, findings: &mut Findings) {
    let (addons, has) = (&sources.cluster.addons, sources.profile.capabilities);
    if addons.gateway_api_crd && version.minor() < GATEWAY_API_SINCE {
        let problem = sources.problem("gateway_api_crd", format!("{version} does not bring the Gateway API CRDs"));
        findings
            .error(problem.hint(format!("use RKE2 1.{GATEWAY_API_SINCE} or newer, or list them under `manifests`")));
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
