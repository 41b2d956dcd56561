//! Finds out how a region is set up, from what a plain member of a project may read.

use rke2w_sdk::inspection::RegionSetup;
use rke2w_sdk::{ErrorKind, Result};

use crate::addons::{ENDPOINT_TYPE, OVN_DEFAULTS};
use crate::api::{Api, Service, UNAVAILABLE};
use crate::catalog;
use crate::resources::{Providers, count_load_balancers, has_distributed_router};

pub fn inspect(api: &Api) -> Result<RegionSetup> {
    let zonal_volumes = readable(has_zonal_volumes(api))?.unwrap_or(false);
    let is_distributed = readable(has_distributed_router(api))?.unwrap_or(false);
    let mut setup = RegionSetup {
        zonal_volumes,
        virtual_ip_risk: is_distributed.then(|| "its routers are distributed".to_owned()),
        load_balancer_obstacle: None,
        addon_settings: Vec::new(),
    };
    if api.session.addons.interface != "public" {
        setup.addon_settings.push((ENDPOINT_TYPE.into(), api.session.addons.interface.clone()));
    }
    if api.has(Service::LoadBalancer) {
        inspect_octavia(api, &mut setup)?;
    }
    Ok(setup)
}

/// Any failure but an expired token means that nothing is known.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Unauthorized => Err(error),
        other => Ok(other.ok()),
    }
}

/// Nova's `cross_az_attach` cannot be read. But if Cinder has a choice of zones, and Nova's are among them, a volume in
/// its machine's zone is right whatever that setting is.
fn has_zonal_volumes(api: &Api) -> Result<bool> {
    let for_volumes = catalog::zones(api, Service::Volume)?;
    if for_volumes.len() < 2 {
        return Ok(false);
    }
    let for_machines = catalog::zones(api, Service::Compute)?;
    Ok(!for_machines.is_empty() && for_machines.iter().all(|zone| for_volumes.contains(zone)))
}

fn inspect_octavia(api: &Api, setup: &mut RegionSetup) -> Result<()> {
    let mut set = |key: &str, value: &str| setup.addon_settings.push((key.into(), value.into()));
    // The cloud controller exits if it is to make load balancers, and its catalog has no Octavia.
    if !api.session.addons.has_load_balancers {
        set("enabled", "false");
    }
    let failure = match Providers::read(api) {
        Ok(providers) => {
            if let Some(provider) = providers.for_controller() {
                set("lb-provider", provider);
            }
            if providers.has_ovn() {
                set(OVN_DEFAULTS, "true");
            }
            setup.load_balancer_obstacle = providers.has_only_ovn().then(|| {
                "its Octavia has only the provider `ovn`, which has no allow-lists and no round robin".to_owned()
            });
            return Ok(());
        }
        // An operator may hide the providers alone.
        Err(error) if UNAVAILABLE.contains(&error.kind) || error.kind == ErrorKind::Invalid => {
            count_load_balancers(api).err()
        }
        Err(error) => Some(error),
    };
    setup.load_balancer_obstacle = match failure {
        Some(error) if error.kind == ErrorKind::Unauthorized => return Err(error),
        Some(error) if error.kind == ErrorKind::Forbidden => {
            Some("Octavia refuses this login, which may lack the role `load-balancer_member`".to_owned())
        }
        Some(error) => Some(format!("Octavia cannot be used ({})", error.message)),
        None => None,
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::script::Script;

    const PORTS: &str = "GET /network/ports?project_id=project&device_owner=network%3Arouter_interface_distributed";
    const PROVIDERS: &str = "GET /octavia/lbaas/providers";
    const BALANCERS: &str = "GET /octavia/lbaas/loadbalancers?project_id=project";

    fn zones(names: &str) -> Value {
        let zone = |name: &str| json!({"zoneName": name, "zoneState": {"available": name != "down"}});
        json!({"availabilityZoneInfo": names.split(' ').map(zone).collect::<Value>()})
    }

    fn providers(names: &str) -> Value {
        json!({"providers": names.split(' ').map(|name| json!({"name": name})).collect::<Value>()})
    }

    /// The answers of a cloud like Infomaniak's, before Octavia's.
    fn plain() -> Script {
        Script::new().on("GET /volume/os-availability-zone", 200, zones("nova")).on(PORTS, 200, json!({"ports": []}))
    }

    fn settings(setup: &RegionSetup) -> String {
        setup.addon_settings.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_plain_region_takes_three_requests_and_has_nothing_to_report() {
        let script = plain().on(PROVIDERS, 200, providers("amphora octavia"));
        let setup = inspect(&script.api()).unwrap();
        assert_eq!((setup.zonal_volumes, setup.virtual_ip_risk, setup.load_balancer_obstacle), (false, None, None));
        assert_eq!(setup.addon_settings, []);
    }

    #[test]
    fn volumes_are_zonal_if_cinder_has_each_of_novas_zones() {
        for (cinder, nova, is_zonal) in [
            ("a b c", "a b c", true),
            ("nova a b", "a b down", true),
            ("a b", "a b c", false),
            ("ssd hdd", "a b", false),
        ] {
            let script = Script::new().on("GET /volume/os-availability-zone", 200, zones(cinder));
            let script = script.on("GET /compute/os-availability-zone", 200, zones(nova));
            assert_eq!(has_zonal_volumes(&script.api()), Ok(is_zonal), "{cinder} for {nova}");
        }
    }

    #[test]
    fn a_distributed_router_in_the_project_is_a_risk() {
        let port = json!({"id": "p", "name": "", "network_id": "n", "fixed_ips": [],
                          "device_owner": "network:router_interface_distributed"});
        let script = Script::new().on(PORTS, 200, json!({"ports": [port]}));
        let mut api = script.api();
        (api.session.volume, api.session.load_balancer) = (None, None);
        assert_eq!(inspect(&api).unwrap().virtual_ip_risk.unwrap(), "its routers are distributed");
    }

    #[test]
    fn the_controller_gets_a_provider_that_exists() {
        for (names, expected, has_obstacle) in [
            ("ovn", "lb-provider=ovn ovn-defaults=true", true),
            ("ovn amphora", "ovn-defaults=true", false),
            ("f5 amphorav2", "lb-provider=amphorav2", false),
        ] {
            let setup = inspect(&plain().on(PROVIDERS, 200, providers(names)).api()).unwrap();
            assert_eq!((&*settings(&setup), setup.load_balancer_obstacle.is_some()), (expected, has_obstacle));
        }
    }

    #[test]
    fn an_octavia_that_is_closed_or_down_is_an_obstacle_and_no_failure() {
        let obstacle = |script: Script| inspect(&script.api()).unwrap().load_balancer_obstacle;
        let hidden = || plain().on(PROVIDERS, 403, json!({}));
        assert_eq!(obstacle(hidden().on(BALANCERS, 200, json!({"loadbalancers": []}))), None);
        assert!(obstacle(hidden().on(BALANCERS, 403, json!({}))).unwrap().contains("load-balancer_member"));
        assert!(obstacle(plain().on(PROVIDERS, 503, json!(""))).unwrap().contains("Octavia answered 503"));
    }

    #[test]
    fn only_an_expired_token_fails() {
        let script = Script::new().on("GET /volume/os-availability-zone", 403, json!({})).on(PORTS, 503, json!(""));
        assert!(!inspect(&script.on(PROVIDERS, 200, providers("amphora")).api()).unwrap().zonal_volumes);
        let script = Script::new().on("GET /volume/os-availability-zone", 401, json!({}));
        assert_eq!(inspect(&script.api()).unwrap_err().kind, ErrorKind::Unauthorized);
    }

    #[test]
    fn the_addons_get_the_logins_interface_and_no_octavia_that_they_cannot_find() {
        let script = plain().on(PROVIDERS, 200, providers("amphora"));
        let mut api = script.api();
        (api.session.addons.interface, api.session.addons.has_load_balancers) = ("internal".into(), false);
        assert_eq!(settings(&inspect(&api).unwrap()), "os-endpoint-type=internal enabled=false");
    }
}
