use std::collections::BTreeMap;
use std::io::Read as _;

use serde_yaml::Value;

use super::*;

const PRIVATE_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaA==\n-----END OPENSSH PRIVATE KEY-----\n";
const RULES: &str = "# SSH\ntcp 22 198.51.100.0/24\n";
const DISKS: &str = "data_volumes: [{ name: fast, size: 5, mount: /mnt/fast/ }, { name: osd, size: 5 }], \
    partitions: { root: 10, extra: [{ name: local, size: 5, mount: /mnt/local }, { name: ceph }] }";

fn render(hostname: &str, devices: &[String], gpu: Option<&Gpu>) -> String {
    render_host(hostname, devices, gpu, &HostSettings::default(), false)
}

/// The settings of a pool with these keys.
fn host(keys: &str) -> HostSettings {
    let file = "name: demo\naccess: { ssh: [198.51.100.0/24] }\nservers: [{ name: server, flavor: small }]\n";
    crate::spec::tests::from_text(&format!("{file}agents: [{{ name: pool, flavor: large, {keys} }}]"))
        .pools
        .remove(1)
        .host
}

fn render_host(
    hostname: &str,
    devices: &[String],
    gpu: Option<&Gpu>,
    host: &HostSettings,
    awaits_egress: bool,
) -> String {
    let volumes = host.data_volumes.iter().map(|it| (it, vec![format!("/dev/disk/by-id/virtio-{}", it.name)]));
    cloud_config(&FirstBoot {
        hostname,
        user: "ubuntu",
        role: Role::Agent,
        authorized_keys: &["ssh-ed25519 AAAA me: #1".to_owned()],
        host_private_key: &Secret::new(PRIVATE_KEY),
        host_public_key: "<host key>",
        rke2_version: "v1.37.1+rke2r1".parse().unwrap(),
        data_device_paths: devices,
        firewall_rules: RULES,
        gpu,
        data_volumes: &volumes.collect_vec(),
        host,
        awaits_egress,
        accepts_cgroup_v1: false,
        private_link: None,
    })
    .unwrap()
}

fn gpu() -> Gpu {
    Gpu {
        driver: Some(Package { name: "nvidia-driver-580".into(), version: Some("580.*".into()) }),
        toolkit: Package { name: "nvidia-container-toolkit".into(), version: None },
        runtime_class: "nvidia".into(),
    }
}

fn written(text: &str) -> BTreeMap<String, String> {
    let config: Value = serde_yaml::from_str(text).unwrap();
    let field = |file: &Value, name: &str| file[name].as_str().unwrap().to_owned();
    let files = config["write_files"].as_sequence().unwrap();
    files.iter().map(|file| (field(file, "path"), field(file, "content"))).collect()
}

#[test]
fn another_reader_gets_the_same_text() {
    let text = render("0123", &[], None);
    let config: Value = serde_yaml::from_str(&text).unwrap();
    assert!(text.starts_with("#cloud-config\n"));
    assert_eq!(config["hostname"], "0123");
    assert_eq!(config["users"][0]["homedir"], "/home/ubuntu");
    assert_eq!(config["users"][0]["ssh_authorized_keys"][0], "ssh-ed25519 AAAA me: #1");
    assert_eq!(config["ssh_keys"]["ed25519_private"], PRIVATE_KEY);
    assert_eq!(config["write_files"][0]["permissions"], "0644");
    assert_eq!(written(&text)[FIREWALL_RULES], RULES);
    assert_eq!(written(&text)["/usr/local/lib/rke2w/firewall"], include_str!("files/firewall.sh"));
}

#[test]
fn a_volume_and_a_gpu_bring_their_own_files() {
    let plain = written(&render("a", &[], None));
    let full = written(&render("a", &["/dev/disk/by-id/virtio-1".into()], Some(&gpu())));
    assert_eq!(
        full.keys().filter(|path| !plain.contains_key(*path)).collect::<Vec<_>>(),
        [
            "/etc/rke2w/mounts",
            "/etc/systemd/system/rke2-agent.service.d/rke2w-data.conf",
            "/etc/systemd/system/rke2-agent.service.d/rke2w-gpu.conf",
            "/usr/local/lib/rke2w/install-gpu",
            "/usr/local/lib/rke2w/mount-data",
            "/usr/local/lib/rke2w/mount-kubelet",
        ]
    );
}

#[test]
fn settings_stay_text_in_the_shell() {
    let files = written(&render("a", &["<volume>".into(), "$(reboot)".into()], Some(&gpu())));
    assert_eq!(
        files["/etc/rke2w/prepare.conf"],
        "RKE2_VERSION=v1.37.1+rke2r1\n\
         GPU_TOOLKIT=nvidia-container-toolkit\nGPU_DRIVER='nvidia-driver-580=580.*'\n"
    );
    assert!(files["/etc/rke2w/mounts"].contains("/mount-data rke2 /var/lib/rancher/rke2 '<volume>' '$(reboot)'\n"));
}

#[test]
fn the_largest_user_data_is_small_and_holds_no_time() {
    let host = host(&format!("{DISKS}, image_prebuilt: true, cloud_config: {{ runcmd: [date] }}"));
    let text = render_host("a", &["/dev/disk/by-id/virtio-1".into()], Some(&gpu()), &host, true);
    let UserData(bytes) = compress(&text).unwrap();
    // Exoscale takes 24 KiB, and half of that is the user's.
    assert!(bytes.len() < 12 * 1024, "{} bytes", bytes.len());

    let (mut decoder, mut unpacked) = (flate2::read::GzDecoder::new(bytes.as_slice()), String::new());
    decoder.read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, text);
    assert_eq!(decoder.header().unwrap().mtime(), 0);
}

#[test]
fn a_bastion_forwards_for_its_user_from_the_given_networks() {
    let bastion = |from: &[&str]| {
        let from = from.iter().map(|net| net.parse().unwrap()).collect::<Vec<_>>();
        bastion_config("b", "me", &["ssh-ed25519 AAAA".into()], &Secret::new(PRIVATE_KEY), "public", &from, None)
            .unwrap()
    };
    let text = bastion(&["198.51.100.7/24", "2001:db8::/32"]);
    let (config, files) = (serde_yaml::from_str::<Value>(&text).unwrap(), written(&text));
    assert_eq!(config["ssh_keys"]["ed25519_private"], PRIVATE_KEY);
    assert_eq!(config["users"][0]["ssh_authorized_keys"][0], "ssh-ed25519 AAAA");
    assert_eq!((files.len(), config.get("runcmd"), config.get("packages")), (1, None, None));
    assert!(
        files[SSHD_SETTINGS].ends_with("AllowTcpForwarding local\nAllowUsers me@198.51.100.0/24 me@2001:db8::/32\n")
    );
    assert!(!bastion(&[]).contains("AllowUsers"));
}

#[test]
fn volumes_and_partitions_are_linked_and_rke2_needs_the_mounted_ones() {
    let text = render_host("a", &[], None, &host(DISKS), false);
    let files = written(&text);
    assert_eq!(
        files["/etc/rke2w/mounts"].replace("/usr/local/lib/rke2w/mount-data ", ""),
        "fast /mnt/fast /dev/disk/by-id/virtio-fast\nosd '' /dev/disk/by-id/virtio-osd\n\
         local /mnt/local /dev/disk/by-partlabel/rke2w-local\nceph '' /dev/disk/by-partlabel/rke2w-ceph\n"
    );
    assert!(files["/etc/rke2w/prepare.conf"].ends_with("PARTITIONS=(10 'local=5' 'ceph=')\n"));
    assert!(files["/etc/systemd/system/rke2-agent.service.d/rke2w-data.conf"].contains("For=/mnt/fast /mnt/local\n"));
    // To cloud-init, a bare `off` is no text.
    assert!(text.contains("growpart:\n  mode: \"off\""), "{text}");
}

#[test]
fn the_kubelets_folder_is_on_the_rke2_volume_unless_it_has_a_disk_of_its_own() {
    let volume = ["/dev/disk/by-id/virtio-1".to_owned()];
    let files = written(&render("a", &volume, None));
    assert!(files["/etc/rke2w/mounts"].ends_with("virtio-1\n/usr/local/lib/rke2w/mount-kubelet\n"));
    assert_eq!(
        files["/etc/systemd/system/rke2-agent.service.d/rke2w-data.conf"],
        "[Unit]\nRequiresMountsFor=/var/lib/rancher/rke2\n\n[Service]\n\
         ExecStartPre=/bin/sh -c 'mountpoint --quiet /var/lib/rancher/rke2 || mount /var/lib/rancher/rke2'\n\
         ExecStartPre=/bin/sh -c 'mountpoint --quiet /var/lib/kubelet || mount /var/lib/kubelet'\n"
    );

    let binds_it = |devices: &[String], folder: &str| {
        let host = host(&format!("data_volumes: [{{ name: own, size: 5, mount: {folder} }}]"));
        render_host("a", devices, None, &host, false).contains("mount-kubelet")
    };
    assert!(binds_it(&volume, "/var/lib/kubelet-cache") && !binds_it(&[], "/mnt/data"));
    assert!(!binds_it(&volume, "/var/lib/kubelet") && !binds_it(&volume, "/var/lib/kubelet/pods"));
}

#[test]
fn the_users_cloud_config_adds_to_ours_and_stays_text() {
    let host = host(
        r#"cloud_config: { users: { name: ops }, write_files: [{ path: /etc/motd, permissions: 0644, content: "a: #b\n" }],
        packages: [hello, [jq, 1.7*]], runcmd: ["echo $HOME", [touch, "a b", "", yes]], timezone: Europe/Zurich }"#,
    );
    let text = render_host("a", &[], None, &host, false);
    let (config, files) = (serde_yaml::from_str::<Value>(&text).unwrap(), written(&text));
    assert_eq!(
        [&config["users"][0]["name"], &config["users"][1]["name"], &config["timezone"]],
        ["ubuntu", "ops", "Europe/Zurich"]
    );
    assert_eq!(config["write_files"].as_sequence().unwrap().last().unwrap()["permissions"], "0644");
    assert_eq!((files["/etc/motd"].as_str(), files[FIREWALL_RULES].as_str()), ("a: #b\n", RULES));

    assert_eq!((config["runcmd"].as_sequence().unwrap().len(), config.get("packages")), (1, None));
    assert_eq!(files["/etc/rke2w/runcmd"], "echo $HOME\ntouch 'a b' '' yes\n");
    assert!(files["/etc/rke2w/prepare.conf"].ends_with("PACKAGES=(hello 'jq=1.7*')\n"));
}

#[test]
fn a_prebuilt_image_is_checked_and_a_proxy_is_awaited() {
    let files = written(&render_host("a", &[], None, &host("image_prebuilt: true"), true));
    assert!(files["/etc/rke2w/prepare.conf"].ends_with("PREBUILT=yes\nAWAITS_EGRESS=yes\n"));
    assert!(files.contains_key("/usr/local/lib/rke2w/check-image"));
    assert!(files["/usr/local/lib/rke2w/prepare"].contains(&format!("stage '{}'", crate::render::AWAITING_EGRESS)));
}
