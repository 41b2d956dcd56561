//! The settings of networks, load balancers and snapshots.

use insta::assert_snapshot;

use super::mistakes::{edits, table};
use super::{BASE, from_text};
use crate::cloud::{PortRange, Role, Traffic};
use crate::spec::{AccessRule, Peer, SnapshotStore};

fn with_access(more: &str) -> String {
    BASE.replace("access: { ssh:", &format!("access: {{ {more}, ssh:"))
}

#[test]
fn networks_and_bastions() {
    assert_snapshot!(table(&[
        "network: { existing: lan, subnet: 10.0.0.0/24, dns_servers: [9.9.9.9] }",
        "network: { public: true, vip: 10.0.0.4, floating_ip: true }",
        "network: { public: true }\nload_balancers: { api: true, ingress: true }",
        "network: { floating_ip: maybe }",
        "network: { floating_ip: 203.0.113.7 }\nload_balancers: { ingress: { floating_ip: 203.0.113.7, pools: [web] } }",
        "load_balancers: { ingress: { allow: [], http_port: 0, idle_timeout: 1500ms } }",
        "load_balancers: { api: { health_check: { interval: 2s, timeout: 3s } }, ingress: { allow: ['2001:db8::/32'] } }",
        "bastion: { host: a.example, flavor: small }",
        "bastion: { host: 'a.example:2222', user: '-oProxyCommand=x', host_key: nonsense }",
        "bastion: { host: 'me:hunter2@a.example' }",
        "    placement: anti-affinity",
        "metadata: { team:hunter2 }",
        "load_balancers: { ingress: { pools: [] } }",
        "  - { name: idle, flavor: a, count: 0 }\nload_balancers: { ingress: { pools: idle } }",
    ]));
}

#[test]
fn rules() {
    let cases = [
        "rules: [{ to: pods, ports: 70000, from: [] }]",
        "rules: [{ to: agents, ports: [80, 443], from: everyone }]",
        "rules: [{ to: all, protocol: icmp, ports: 8, from: servers }, { to: all, ports: 9-8, from: 10.0.0.1/8 }]",
        "client_groups: [bastion]",
        "api: ['2001:db8::/32']",
    ];
    let cases = cases.map(|case| format!("access: {{ {case}, ssh:"));
    assert_snapshot!(edits(&cases.each_ref().map(|case| ("access: { ssh:", case.as_str()))));

    let cluster =
        from_text(&with_access("rules: { to: agents, protocol: UDP, ports: '53:55', from: [10.0.0.7, servers] }"));
    let from = vec![Peer::Range("10.0.0.7/32".parse().unwrap()), Peer::Nodes(&[Role::Server])];
    let traffic = Traffic::Udp(PortRange { first: 53, last: 55 });
    assert_eq!(cluster.access.rules, [AccessRule { to: &[Role::Agent], traffic, from }]);
    assert_eq!(from_text(&with_access("client_groups: true")).access.client_groups.len(), 3);
}

#[test]
fn snapshots() {
    assert_snapshot!(table(&[
        "etcd_snapshots: { schedule: '0 24 * * *', retention: 0 }",
        "etcd_snapshots: { schedule: '* * * *' }",
        "etcd_snapshots: { object_store: false, s3: { folder: a } }",
        "etcd_snapshots: { s3: { bucket: a/b, folder: ../up } }",
        "etcd_snapshots: { s3: { endpoint: 'https://id:hunter2@s3.example/b', bucket: mine, access_key: a, access_secret: hunter2 } }",
        "etcd_snapshots: { s3: { access_secret: hunter2, restore_access_key: b } }",
        "rke2_config: { etcd-s3-folder: a, etcd-snapshot-retention: 3 }",
        "etcd_snapshots: { schedule: '@every 1ms' }",
        "etcd_snapshots: { schedule: '0 0 30 2 *' }",
        "etcd_snapshots: { schedule: '0 0 31 apr,9/2 ?' }",
        "etcd_snapshots: false",
        "etcd_snapshots: { s3: { access_key: a, secret_key: hunter2 } }",
    ]));
    for schedule in ["@daily", "@every 90m", "@every 1.5h", "*/15 1-5,22 ? JAN-jun mon", "0 0 30 2 mon", "0 0 31 2/3 *"]
    {
        assert_eq!(
            from_text(&format!("{BASE}etcd_snapshots: {{ schedule: '{schedule}' }}")).snapshots.schedule,
            schedule
        );
    }
    let off = from_text(&format!("{BASE}etcd_snapshots: {{ object_store: no }}"));
    assert_eq!(off.snapshots.store, SnapshotStore::Servers);
}
