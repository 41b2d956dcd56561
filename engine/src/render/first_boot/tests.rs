use std::collections::BTreeMap;
use std::io::Read as _;

use serde_yaml::Value;

use super::*;

const PRIVATE_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaA==\n-----END OPENSSH PRIVATE KEY-----\n";
const RULES: &str = "# SSH\ntcp 22 198.51.100.0/24\n";

fn render(hostname: &str, devices: &[String], gpu: Option<&Gpu>) -> String {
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
            "/etc/systemd/system/rke2-agent.service.d/rke2w-data.conf",
            "/etc/systemd/system/rke2-agent.service.d/rke2w-gpu.conf",
            "/usr/local/lib/rke2w/install-gpu",
            "/usr/local/lib/rke2w/mount-data",
        ]
    );
}

#[test]
fn settings_stay_text_in_the_shell() {
    let files = written(&render("a", &["<volume>".into(), "$(reboot)".into()], Some(&gpu())));
    assert_eq!(
        files["/etc/rke2w/prepare.conf"],
        "RKE2_VERSION=v1.37.1+rke2r1\nDATA_DEVICES=('<volume>' '$(reboot)')\n\
         GPU_TOOLKIT=nvidia-container-toolkit\nGPU_DRIVER='nvidia-driver-580=580.*'\n"
    );
}

#[test]
fn the_largest_user_data_is_small_and_holds_no_time() {
    let text = render("a", &["/dev/disk/by-id/virtio-1".into()], Some(&gpu()));
    let UserData(bytes) = compress(&text).unwrap();
    assert!(bytes.len() < 12 * 1024, "{} bytes", bytes.len());

    let (mut decoder, mut unpacked) = (flate2::read::GzDecoder::new(bytes.as_slice()), String::new());
    decoder.read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, text);
    assert_eq!(decoder.header().unwrap().mtime(), 0);
}
