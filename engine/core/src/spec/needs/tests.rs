use insta::assert_snapshot;

use crate::problem::Findings;
use crate::spec::tests::mistakes::table;
use crate::spec::tests::{BASE, from_text};
use crate::spec::{Depth, InMemory, Inputs, Secrets, load};

fn findings(more: &str, depth: Depth) -> Findings {
    let (mut findings, text) = (Findings::default(), format!("{BASE}{more}"));
    let files = [("cluster.yaml", text.as_str()), ("rke2.yaml", "cluster-dns: 10.0.0.10")];
    assert!(load("cluster.yaml".as_ref(), depth, &InMemory(&files), &mut findings).is_some());
    findings
}

#[test]
fn files_on_nodes() {
    assert_snapshot!(table(&[
        "rke2_config: { audit-policy-file: ./audit.yaml, pod-security-admission-config-file: /etc/pss.yaml }",
        "    rke2_config: { resolv-conf: /etc/pods.conf }",
        "rke2_config: { kube-apiserver-arg: [oidc-ca-file=hunter2, --authentication-config=/etc/a.yaml] }",
        "kubelet_config: { resolvConf: resolv.conf }",
    ]));
}

#[test]
fn rke2s_keys() {
    assert_snapshot!(table(&[
        "rke2_config: { cluster-dns: '10.96.0.10,dns' }",
        "rke2_config: { cluster-dns: 10.43.0.1 }",
        "rke2_config: { profile: cis, protect-kernel-defaults: false, lb-server-port: 7444 }",
        "rke2_config: { datastore-endpoint: 'mysql://me:hunter2@db', disable-scheduler: true }",
        "rke2_config: { ingress-controller: nginx, disable: [metrics-server, my-file] }",
        "rke2_config: { service-node-port-range: '30000:32767' }",
        "rke2_config: { service-node-port-range: 80-32767 }",
        "rke2_config: { kube-apiserver-arg: service-node-port-range=1-2, system-default-registry: 'https://a' }",
        "rke2_config: { control-plane-resource-limits: etcd-ram=1Gi, control-plane-probe-configuration: etcd=1 }",
        "rke2_config: { etcd-extra-env: hunter2, etcd-extra-mount: /a }",
        "rke2_config: { default-runtime: nvidia, container-runtime-endpoint: /run/a.sock, selinux: true }",
        "rke2_config: { embedded-registry: true, secrets-encryption: false }",
    ]));
}

#[test]
fn the_kubelets_fields() {
    assert_snapshot!(table(&[
        "kubelet_config: { shutdownGracePeriod: 60, maxPods: hunter2, systemReserved: { memory: 1GB } }",
        "    kubelet_config: { maxpods: 200, ofANewerRelease: 1, memorySwap: { swapBehaviour: LimitedSwap } }",
        "kubelet_config: { cpuManagerPolicy: Static, port: 10251, registerWithTaints: [{ key: a }] }",
        "kubelet_config: { cpuManagerPolicy: static, memoryManagerPolicy: Static, enforceNodeAllocatable: kube-reserved }",
        "kubelet_config: { evictionSoft: { memory.available: 1Gi }, imageGCHighThresholdPercent: 70 }",
        "kubelet_config: { shutdownGracePeriodCriticalPods: 10s }",
        "kubelet_config: { shutdownGracePeriod: 1m30s, shutdownGracePeriodByPodPriority: [{ priority: 0 }] }",
        "kubelet_config: { serverTLSBootstrap: true, readOnlyPort: 10255 }",
        "kubelet_config: { evictionHard: { memory.availble: 1Gi, nodefs.available: 1GB, pid.available: 120% } }",
        "kubelet_config: { containerLogMaxFiles: 1, maxPods: 300 }",
    ]));
}

#[test]
fn ciliums_values() {
    assert_snapshot!(table(&[
        "cilium_values: { tunelProtocol: geneve, hubble: { enable: true }, bpf.masquerade: true, encryption: true }",
        "cilium_values: { tunnel: geneve, tunnelProtocol: gre, tunnelPort: 70000 }",
        "cilium_values: { routingMode: native }",
        "cilium_values: { ipv6: { enabled: true }, agent: false, eni: { enabled: true } }",
        "cilium_values: { loadBalancer: { mode: dsr }, k8sServiceHostRef: { name: a } }",
        "cilium_values: { hubble: { relay: { enabled: true } }, cluster: { id: 2 } }",
        "cilium_values: { prometheus: { enabled: true, serviceMonitor: { enabled: true } } }",
        "kube_proxy: true\ncilium_values: { gatewayAPI: { enabled: true } }",
    ]));
}

#[test]
fn cloud_inits_keys() {
    assert_snapshot!(table(&[
        "cloud_config: { package: [nfs-common], runcmds: [date], of_a_newer_release: 1 }",
        "cloud_config: { write_files: [{ path: /a, contents: b, permissions: 644, encoding: gzip }, { path: /b, content: {} }] }",
        "cloud_config: { write_files: [{ path: /a, content: !!binary aGkK }] }",
        "cloud_config: { packages: [{ yum: [a] }] }",
    ]));
}

#[test]
fn a_setting_that_has_what_it_needs_passes_in_silence() {
    for more in [
        "rke2_config: { audit-policy-file: /etc/a.yaml, image-credential-provider-bin-dir: /opt/bin }\n\
         cloud_config: { write_files: [{ path: /etc/a.yaml, permissions: 0600 }, { path: /opt/bin/a, permissions: 493 }] }",
        "rke2_config: { kubelet-path: /opt/kubelet }\ncloud_config: { runcmd: [curl -o /opt/kubelet a] }",
        "rke2_config: { resolv-conf: /run/systemd/resolve/resolv.conf, kube-apiserver-arg: runtime-config=api/all=true }",
        "rke2_config: { kube-apiserver-arg: oidc-ca-file=/ca/a.pem, kube-apiserver-extra-mount: '/etc/ssl:/ca:ro' }",
        "rke2_config: { cluster-dns: 10.43.0.53, service-node-port-range: 20000-22767, disable: rke2-metrics-server }",
        "rke2_config: { cluster-dns: 169.254.20.10, disable: rke2-coredns }",
        "rke2_config: { control-plane-resource-requests: 'etcd-cpu=1,kube-proxy-memory=1Gi' }",
        "rke2_config: { control-plane-probe-configuration: etcd-startup-initial-delay-seconds=42 }",
        "kubelet_config: { cpuManagerPolicy: static, kubeReserved: { cpu: 0.5 }, featureGates: { A: 'true' }, port: 10250 }",
        "kubelet_config: { cpuManagerPolicy: static }\nrke2_config: { kubelet-arg: reserved-cpus=0 }",
        "kubelet_config: { evictionSoft: { memory.available: 5% }, evictionSoftGracePeriod: { memory.available: 1m } }",
        "kubelet_config: { logging: { verbosity: 2 }, memoryThrottlingFactor: 0.90, shutdownGracePeriod: 0 }",
        "cilium_values: { routingMode: native, ipv4NativeRoutingCIDR: 10.42.0.0/16, autoDirectNodeRoutes: true }",
        "cilium_values: { tunnelProtocol: geneve, loadBalancer: { mode: dsr, dsrDispatch: geneve } }",
        "cilium_values: { podLabels: { a: b }, hubble: { enabled: 'true', relay: { enabled: true, replicas: 2 } } }",
    ] {
        assert_eq!(findings(more, Depth::Whole), Findings::default(), "{more}");
    }
}

#[test]
fn a_key_from_a_file_is_reported_at_that_file() {
    let problem = findings("rke2_config_files: rke2.yaml", Depth::Whole).errors.remove(0);
    assert!(problem.message.starts_with("rke2_config_files: cluster-dns: "), "{problem}");
    assert_eq!(problem.place.unwrap().line, 9);
}

#[test]
fn these_checks_hold_up_no_command_of_a_bad_day() {
    let more = "rke2_config: { audit-policy-file: a }\nkubelet_config: { maxpods: 1 }\ncilium_values: { tunnel: a }";
    assert_eq!(findings(more, Depth::Whole).errors.len(), 3);
    for depth in [Depth::WithoutManifests, Depth::FileOnly] {
        assert_eq!(findings(more, depth), Findings::default());
    }
    let text = format!("{BASE}{more}");
    let cluster = load("a".as_ref(), Depth::Whole, &InMemory(&[("a", &text)]), &mut Findings::default()).unwrap();
    assert!(Inputs::of(&cluster, &Secrets::default()).read().is_some());
}

#[test]
fn packages_take_each_form_of_cloud_inits() {
    let config = |packages| {
        from_text(&format!("{BASE}cloud_config: {{ packages: {packages} }}")).pools.remove(0).host.cloud_config
    };
    assert_eq!(config("[a, { apt: [b, [c, '1.0']] }]").fingerprint(), config("[a, b, c=1.0]").fingerprint());
    let with_snaps = config("[a, { snap: [b, [c, --edge]] }]");
    assert_eq!(with_snaps.packages, ["a"]);
    assert_eq!(with_snaps.text(), r#"{"packages":[{"snap":["b",["c","--edge"]]}]}"#);
}
