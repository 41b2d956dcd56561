use rke2w_sdk::profile::VolumeRequest;
use rke2w_sdk::types::{FlavorAccess, Role};

use super::*;

fn offer(name: &str) -> Option<Offer> {
    Infomaniak::find_offer(None, name.into())
}

#[test]
fn four_clusters_cost_what_the_price_list_gives() {
    let prices = Infomaniak::describe(None).prices.unwrap();
    let node = |flavor| offer(flavor).unwrap().price.unwrap() + (6 + 8) * prices.volumes[0].per_gib;
    for (servers, agents, flavor, centimes) in [
        (1, 1, "a1-ram2-disk0", 1794),
        (1, 1, "a4-ram16-disk0", 3135),
        (3, 1, "a4-ram16-disk0", 4556),
        (3, 3, "a4-ram16-disk0", 8072),
    ] {
        let nodes = servers * node("a2-ram4-disk0") + agents * node(flavor);
        let total = nodes + prices.address.unwrap() + prices.router.unwrap();
        assert_eq!((total + 5_000) / 10_000, centimes);
    }
}

#[test]
fn gpu_flavors_are_gated_and_priced_as_listed() {
    for (name, gpus, hourly) in [
        ("nva2-a4-ram8-disk50-perf2", 1, 162_310),
        ("nvt4-a4-ram8-disk50-perf2", 1, 236_660),
        ("nvl4-a8-ram16-disk50-perf2", 1, 298_500),
        ("nvl42-a8-ram16-disk0", 2, 541_030),
        ("nvl40s-a16-ram32-disk0", 1, 704_540),
    ] {
        let offer = offer(name).unwrap();
        assert_eq!(offer.flavor.gpus, Some(gpus));
        assert!(Infomaniak::describe(None).flavors.iter().any(|listed| listed == name), "{name}");
        assert!((offer.price.unwrap() / HOURS_PER_MONTH).abs_diff(hourly) <= 10, "{name}");
        assert!(matches!(offer.access, FlavorAccess::OnRequest(ask) if ask.contains("GPU flavors")));
    }
}

#[test]
fn listed_flavors_without_a_gpu_are_open_and_malformed_ones_unknown() {
    let listed = Infomaniak::describe(None).flavors;
    assert_eq!(listed.iter().filter(|name| !name.starts_with("nv")).count(), 41);
    for name in listed {
        assert_eq!(offer(&name).unwrap().access == FlavorAccess::Open, !name.starts_with("nv"));
        assert!(Shape::parse(&name).unwrap().is_sold(), "{name}");
    }
    for name in [
        "",
        "a2-ram4",
        "a2-ram4-disk20",
        "a2-ram4-disk0-perf1",
        "a2-ram4-disk20-perf3",
        "a0-ram4-disk0",
        "a+2-ram4-disk0",
        "a02-ram4-disk0",
        "a99999-ram4-disk0",
        "nvx-a2-ram4-disk0",
    ] {
        assert_eq!(offer(name), None, "{name}");
    }
}

#[test]
fn what_the_tables_lack_is_unconfirmed() {
    let subjects = |region: &str, flavor: &str, zone: &str, volume_type: &str| {
        let pool = PoolRequest {
            name: "p".into(),
            role: Role::Agent,
            count: 1,
            flavor: flavor.into(),
            zones: vec![zone.into()],
            boot_volume: None,
            rke2_volume: None,
            data_volumes: vec![VolumeRequest { size_gib: 8, volume_type: Some(volume_type.into()) }],
            options: Vec::new(),
            tags: Vec::new(),
        };
        let findings = Infomaniak::check(Request {
            region: Some(region.into()),
            subnet: Some("10.0.0.0/24".into()),
            firewalls: true,
            pools: vec![pool],
        });
        assert!(findings.iter().all(|it| it.severity == Severity::Unconfirmed));
        findings.into_iter().map(|it| it.subject).collect::<Vec<_>>()
    };
    assert_eq!(subjects("dc3-a", "a2-ram4-disk0", "dc3-a-04", "CEPH_1_perf1"), []);
    assert_eq!(subjects("dc4-a", "a2-ram4-disk0", "any", "CEPH_1_perf1"), []);
    assert_eq!(subjects("dc9", "a2-ram4-disk0", "any", "CEPH_1_perf1"), [Subject::Region]);
    assert_eq!(
        subjects("dc3-a", "a2-ram8-disk0", "nova", "CEPH_1_perf2"),
        [Subject::Flavor("p".into()), Subject::Zones("p".into()), Subject::DataVolumes("p".into())]
    );
}
