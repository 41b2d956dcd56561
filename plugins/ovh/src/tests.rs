use rke2w_sdk::profile::Severity::{Error, Unconfirmed, Warning};
use rke2w_sdk::profile::{PoolRequest, Severity, Subject, VolumeRequest};
use rke2w_sdk::types::Role;

use super::*;

fn findings(region: &str, change: impl Fn(&mut Request)) -> Vec<(Severity, Subject)> {
    let mut request = Request {
        region: Some(region.into()),
        subnet: Some("10.0.0.0/24".into()),
        firewalls: true,
        pools: vec![PoolRequest {
            name: "p".into(),
            role: Role::Server,
            count: 1,
            flavor: "b3-8".into(),
            zones: Vec::new(),
            boot_volume: None,
            rke2_volume: None,
            data_volumes: Vec::new(),
            options: Vec::new(),
            tags: Vec::new(),
        }],
    };
    change(&mut request);
    Ovh::check(request).into_iter().map(|it| (it.severity, it.subject)).collect()
}

fn volume(volume_type: &str) -> Option<VolumeRequest> {
    Some(VolumeRequest { size_gib: 10, volume_type: Some(volume_type.into()) })
}

#[test]
fn a_regions_kind_decides_what_it_has() {
    let describe = |region: &str| Ovh::describe(Some(region.into()));
    assert_eq!(describe("GRA11").capabilities, Capabilities::FULL);
    assert!(describe("EU-WEST-PAR").capabilities.zonal_volumes);
    let local = describe("EU-WEST-LZ-LUX-A");
    assert!(!local.capabilities.routers && !local.capabilities.floating_addresses);
    assert_eq!(local.prices, None);
    assert!(describe("US-EAST-VA-1").defaults.endpoint.unwrap().contains(".ovh.us/"));
}

#[test]
fn an_unknown_price_is_none() {
    let price = |region: &str, flavor: &str| Ovh::find_offer(Some(region.into()), flavor.into()).unwrap().price;
    assert_eq!(price("GRA11", "b3-8"), Some(37_376_000));
    assert_eq!(price("GRA11", "b3-32"), None);
    assert_eq!(price("US-EAST-VA-1", "b3-8"), None);
    assert!(flavors::names().iter().all(|name| flavors::find(name).is_some()));
}

#[test]
fn a_site_is_not_a_region() {
    assert_eq!(findings("GRA11", |_| {}), []);
    assert_eq!(findings("RBX-A", |_| {}), []);
    assert_eq!(findings("GRA", |_| {}), [(Error, Subject::Region)]);
    assert_eq!(findings("GRA13", |_| {}), [(Unconfirmed, Subject::Region)]);
}

#[test]
fn the_reserved_range_is_refused_from_within_and_from_around() {
    let with = |subnet: &str| findings("GRA11", |it| it.subnet = Some(subnet.into()));
    assert_eq!(with("172.31.127.0/24"), [(Error, Subject::Subnet)]);
    assert_eq!(with("172.16.0.0/12"), [(Error, Subject::Subnet)]);
    assert_eq!(with("172.31.128.0/24"), []);
}

#[test]
fn gpus_are_in_some_regions() {
    let l4 = |region| findings(region, |it| it.pools[0].flavor = "l4-90".into());
    assert_eq!(l4("GRA11"), []);
    assert_eq!(l4("SBG5"), [(Unconfirmed, Subject::Flavor("p".into()))]);
    assert_eq!(l4("EU-WEST-LZ-LUX-A"), [(Error, Subject::Flavor("p".into()))]);
}

#[test]
fn volumes_need_a_fit_type_and_with_three_zones_a_zone() {
    let with = |region, name| findings(region, |it| it.pools[0].rke2_volume = volume(name));
    let subject = || Subject::Rke2Volume("p".into());
    assert_eq!(with("GRA11", "high-speed-luks"), []);
    assert_eq!(with("GRA11", "classic-multiattach"), [(Warning, subject())]);
    assert_eq!(with("GRA11", "fast"), [(Unconfirmed, subject())]);
    assert_eq!(with("EU-WEST-PAR", "high-speed"), [(Error, Subject::Zones("p".into()))]);
    let with_data = findings("EU-WEST-PAR", |it| it.pools[0].data_volumes.extend(volume("high-speed")));
    assert_eq!(with_data, [(Error, Subject::Zones("p".into()))]);
}

#[test]
fn several_servers_get_a_balancer_but_in_a_local_zone_only_public_addresses() {
    assert!(Ovh::describe(Some("GRA11".into())).defaults.api_load_balancer);
    let local = Ovh::describe(Some("EU-WEST-LZ-LUX-A".into())).defaults;
    assert_eq!((local.api_load_balancer, local.public_network), (false, Some("Ext-Net".into())));
    assert_eq!(findings("EU-WEST-LZ-LUX-A", |it| it.subnet = None), []);
}

#[test]
fn buckets_are_where_swift_has_an_s3_front() {
    let s3 = |region: &str| {
        let Description { capabilities, defaults, .. } = Ovh::describe(Some(region.into()));
        assert_eq!(capabilities.buckets, defaults.s3.is_some());
        defaults.s3.map(|it| [it.endpoint, it.region])
    };
    assert_eq!(s3("GRA11").unwrap(), ["https://s3.gra.cloud.ovh.net", "gra"]);
    assert_eq!(s3("DE1").unwrap(), ["https://s3.de.cloud.ovh.net", "de"]);
    assert_eq!([s3("RBX-A"), s3("SGP1"), s3("EU-WEST-PAR"), s3("EU-WEST-LZ-LUX-A")], [None, None, None, None]);
}
