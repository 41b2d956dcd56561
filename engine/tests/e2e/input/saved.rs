//! Every kind of file gives the same result, whichever editor saved it.

use std::collections::BTreeMap;
use std::fs;

use rke2w_testkit::doubles::openstack::Double;

use crate::harness::{User, cluster, files_under};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g zoë@laptop\n";
const CLUSTER: &str = "\
name: demo
provider: infomaniak
access: { ssh: [198.51.100.7] }
ssh: { authorized_keys: [mes clés/zoë.pub] }
servers: [{ name: server, flavor: a2-ram4-disk20-perf1 }]
agents: [{ name: pool, flavor: a2-ram4-disk20-perf1 }]
manifests: [app.yaml]
rke2_config_files: [rke2.yaml]
containerd_template: containerd.tmpl
registries: { configs: { a.example: { tls: { ca_file: ca.pem } } } }
";

type Editor = fn(&str) -> Vec<u8>;

const NOTEPAD: Editor = |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into();
/// What `>` writes in Windows PowerShell.
const POWERSHELL: Editor =
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();

fn save(user: &User, editor: Editor, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = user.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, editor(text))).unwrap();
    }
}

#[test]
fn nodes_get_the_same_files() {
    let authority = rcgen::generate_simple_self_signed(["a.example".to_owned()]).unwrap().cert.pem();
    let rendered = |editor: Editor| -> BTreeMap<String, Vec<u8>> {
        let user = User::new();
        let files = [
            ("cluster.yaml", CLUSTER),
            ("mes clés/zoë.pub", KEY),
            ("app.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: app }\ndata:\n  city: |\n    Zürich\n"),
            ("rke2.yaml", "kubelet-arg:\n  - max-pods=200\n"),
            ("containerd.tmpl", "{{ template \"base\" . }}\n# ours\n"),
            ("ca.pem", &authority),
            ("rke2w.lock", "# No plugin yet.\nplugin = []\n"),
        ];
        save(&user, editor, &files);
        user.run("render --out out").succeeds();
        files_under(&user.folder().join("out"))
    };
    let clean = rendered(|text| text.into());
    for expected in [KEY, "Zürich", "max-pods=200", "# ours\n", &authority] {
        assert!(clean.values().any(|file| String::from_utf8_lossy(file).contains(expected)), "{expected}");
    }
    assert!(rendered(NOTEPAD) == clean && rendered(POWERSHELL) == clean);
}

#[test]
fn a_login_is_read_with_the_secure_yaml_beside_it() {
    let (cloud, user) = (Double::start_with_tls(), User::with(&cluster(1)));
    cloud.operate(|world| world.set_password("demo", "Zürich #1"));
    let clouds = format!(
        "clouds:\n  ours:\n    cacert: logins/ca.pem\n    region_name: dc3-a\n    \
         auth: {{ auth_url: '{}', username: demo, project_name: demo }}\n",
        cloud.url
    );
    let secure = |password| format!("clouds:\n  ours:\n    auth:\n      password: '{password}'\n");
    let files = [
        ("logins/clouds.yaml", clouds.as_str()),
        ("logins/secure.yaml", &secure("Zürich #1")),
        ("logins/ca.pem", cloud.authority.as_ref().unwrap()),
        ("secure.yaml", &secure("that of another cloud")),
    ];
    save(&user, POWERSHELL, &files);
    user.run("plan --machines-only --credentials logins/clouds.yaml").succeeds();
}

#[test]
fn another_encoding_is_refused_with_its_line() {
    let user = User::new();
    fs::write(user.folder().join("cluster.yaml"), b"name: demo\n# Z\xfcrich\n").unwrap();
    user.run("validate").fails().says("cluster.yaml: line 2 is not UTF-8 text").says("save it as text in UTF-8");
}

#[test]
fn a_mistake_far_along_one_line_is_placed() {
    let user = User::new();
    user.write("cluster.yaml", &format!("{{ x-a: {}, name: Demo }}", "a".repeat(70_000)));
    user.run("validate").fails().says("cluster.yaml:1:70010");
    user.write("cluster.yaml", &format!("{{{} name: Demo }}", " ".repeat(70_000)));
    user.run("validate").fails().says("cluster.yaml:1:70003");
}
