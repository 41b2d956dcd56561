//! What a node is given because one of the user's settings needs it.

use super::*;

#[test]
fn each_way_to_protect_kernel_defaults_brings_the_kernels_settings() {
    for more in [
        "rke2_config: { protect-kernel-defaults: true }",
        "rke2_config: { kubelet-arg: --protect-kernel-defaults }",
        "kubelet_config: { protectKernelDefaults: 'true' }",
    ] {
        let files = files(more, "demo-server-1");
        assert!(files["60-rke2w-cis.conf"].contains("vm.overcommit_memory=1"), "{more}");
        assert!(files["rke2w-profile.conf"].ends_with("systemd-sysctl /etc/sysctl.d/60-rke2w-cis.conf\n"), "{more}");
    }
    let without = files("rke2_config: { kubelet-arg: protect-kernel-defaults=false }", "demo-server-1");
    assert!(!without.contains_key("60-rke2w-cis.conf") && !without.contains_key("rke2w-profile.conf"));
}

#[test]
fn the_kubelet_gets_each_field_in_its_own_type() {
    let more = "kubelet_config: { systemReserved: { cpu: 1, memory: 1Gi }, maxPods: '200', allowedUnsafeSysctls: a }";
    let config = read(&files(more, "demo-pool-1")["50-rke2w.conf"]);
    assert_eq!(
        ["systemReserved", "maxPods", "allowedUnsafeSysctls"].map(|field| config[field].clone()),
        ["{ cpu: '1', memory: 1Gi }", "200", "[a]"].map(read)
    );
}

#[test]
fn the_ports_that_a_setting_needs_are_open() {
    for (more, port) in [
        ("cilium_values: { tunnelProtocol: geneve }", "udp 6081"),
        ("cilium_values: { tunnelPort: '4789' }", "udp 4789"),
        ("cilium_values: { clusterHealthPort: 4241 }", "tcp 4241"),
        ("cilium_values: { encryption: { enabled: 'true' } }", "udp 51871"),
        ("cilium_values: { hubble: { enabled: true, listenAddress: ':4245' } }", "tcp 4245"),
        ("cilium_values: { hubble: { enabled: true, metrics: { enabled: [dns] } } }", "tcp 9965"),
        ("cilium_values: { prometheus: { enabled: true } }", "tcp 9962"),
        ("cilium_values: { authentication: { enabled: true, mutual: { spire: { enabled: true } } } }", "tcp 4250"),
        ("rke2_config: { supervisor-metrics: true }", "tcp 9345"),
    ] {
        assert!(host_rules(more, Role::Agent).contains(port) && !host_rules("", Role::Agent).contains(port), "{more}");
    }
}

#[test]
fn cilium_learns_a_range_of_node_ports_that_takes_in_no_host_port() {
    let told = |range| {
        let files = files(&format!("rke2_config: {{ service-node-port-range: {range} }}"), "demo-server-1");
        chart_values(&files, "cilium")["nodePort"]["range"].clone()
    };
    assert_eq!([told("20000-22767"), told("80-32767")], [Value::from("20000,22767"), Value::Null]);
}

#[test]
fn registries_take_each_of_rke2s_forms() {
    let more = "
registries:
  mirrors: { docker.io: { endpoint: ['cache.example:5000'] } }
  configs: { a.example: { auth: { auth: bWU6c2VjcmV0 } }, b.example: { auth: { identity_token: literal-token } } }";
    let file = read(&files(more, "demo-pool-1")["registries.yaml"]);
    assert_eq!(file["mirrors"]["docker.io"]["endpoint"], read("['cache.example:5000']"));
    assert_eq!(file["configs"]["a.example"]["auth"], read("{ auth: <registry secret> }"));
    assert_eq!(file["configs"]["b.example"]["auth"], read("{ identity_token: <registry secret> }"));
}
