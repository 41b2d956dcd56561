//! The types of `wit/driver.wit`.

use serde_json::{Map, Value};

use super::{Lift, Lower, Malformed, cloud, wit};
use crate::login::session::Grant;

convert! { both:
    Credential = Credential { id, secret }
    Services = Services { volumes, load_balancers, buckets }
    StorageClass = StorageClass { name, volume_type, retain, is_default }
}

convert! { lift:
    Delegation = Delegation [Create, Reuse(credential), Unneeded]
    LiveFlavor = LiveFlavor { id, flavor }
    Image = Image { id, name, created, min_disk_gib }
    ExternalNetwork = ExternalNetwork { id, name }
    Catalog = Catalog { flavors, images, external_networks, zones, volume_types, default_volume_type, key_pairs }
    Measure = Measure [
        Machines, Cores, MemoryMib, Volumes(of_type), VolumeGib(of_type), LargestVolumeGib, Networks, Subnets, Routers,
        Interfaces, LoadBalancers, Addresses, Firewalls, Rules, PlacementGroups, PlacementGroupMembers,
    ]
    Quota = Quota { measure, label, in_use, limit }
    RegionSetup = RegionSetup { zonal_volumes, virtual_ip_risk, load_balancer_obstacle, addon_settings }
    Deletion = Deletion [Done, Pending]
    Chart = Chart { release, repository, name, version, bootstrap, values }
    Addons = Addons { cloud_controller, charts, secrets, files, storage_classes, manifests }
}

convert! { lower:
    CatalogQuery = CatalogQuery { images, key_pairs, external_networks, volume_types, flavors }
    Change = Change [Create(resource), Delete(resource)]
    Toleration = Toleration { key, value, effect }
}

impl Lift<wit::Lock> for (cloud::Id, String) {
    fn lift(wit::Lock { id, holder }: wit::Lock) -> Result<Self, Malformed> {
        Ok((Lift::lift(id)?, Lift::lift(holder)?))
    }
}

impl Lift<wit::Locking> for cloud::Locking {
    fn lift(wit: wit::Locking) -> Result<Self, Malformed> {
        match wit {
            wit::Locking::Taken(id) => Lift::lift(id).map(Self::Taken),
            wit::Locking::Held(lock) => Lift::lift(lock).map(|(id, holder)| Self::Held { id, holder }),
            wit::Locking::Unsupported => Ok(Self::Unsupported),
        }
    }
}

/// Parses a chart's values.
impl Lift<String> for Value {
    fn lift(document: String) -> Result<Self, Malformed> {
        let values: Option<Map<String, Value>> = serde_saphyr::from_str(&document)
            .map_err(|error| Malformed(format!("chart values that are not a YAML mapping: {error}")))?;
        Ok(Self::Object(values.unwrap_or_default()))
    }
}

/// The identity's `trust` is left at its default, for the host to fill in.
impl Lift<wit::Session> for (cloud::Identity, Grant) {
    fn lift(wit::Session { identity, expires_at, data }: wit::Session) -> Result<Self, Malformed> {
        let identity = cloud::Identity {
            user_id: Lift::lift(identity.user_id)?,
            user_name: Lift::lift(identity.user_name)?,
            project_id: Lift::lift(identity.project_id)?,
            project_name: Lift::lift(identity.project_name)?,
            region: Lift::lift(identity.region)?,
            endpoint: Lift::lift(identity.endpoint)?,
            delegation: Lift::lift(identity.delegation)?,
            services: Lift::lift(identity.services)?,
            trust: cloud::Trust::default(),
        };
        Ok((identity, Grant { data: data.into(), expires_at }))
    }
}

impl Lower<cloud::AddonContext> for wit::AddonContext {
    fn lower(context: &cloud::AddonContext) -> Self {
        Self {
            owner: Lower::lower(&context.owner),
            kubernetes_minor: context.kubernetes_minor,
            endpoint: context.endpoint.clone(),
            region: context.region.clone(),
            ca_certificates: context.trust.ca_certificates.clone(),
            insecure: context.trust.insecure,
            proxy_secret: context.proxy_secret.clone(),
            credential: Lower::lower(&context.credential),
            network: Lower::lower(&context.network),
            external_network: Lower::lower(&context.external_network),
            services: Lower::lower(&context.services),
            load_balancer_settings: context.load_balancer_settings.clone(),
            storage_classes: Lower::lower(&context.storage_classes),
            volume_snapshots: context.volume_snapshots,
            zonal_volumes: context.zonal_volumes,
            volume_type: context.volume_type.clone(),
            servers: context.servers,
            server_labels: context.server_labels.clone(),
            server_tolerations: Lower::lower(&context.server_tolerations),
            agent_tolerations: Lower::lower(&context.agent_tolerations),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn chart_values_are_a_mapping_in_yaml_or_json() {
        let lift = |document: &str| Value::lift(document.to_owned());
        let expected = json!({"a": {"n": 1, "on": true, "text": "1.10", "word": "yes", "none": null}});
        assert_eq!(lift(&expected.to_string()), Ok(expected.clone()));
        assert_eq!(lift("a:\n  n: 1\n  on: true\n  text: '1.10'\n  word: 'yes'\n  none:\n"), Ok(expected));
        assert_eq!(lift(""), Ok(json!({})));
        assert!(lift("[1]").is_err());
    }
}
