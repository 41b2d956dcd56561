//! The commands around `apply`. Those that open SSH to a cluster run in the lab.

use std::fs;

use itertools::Itertools;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{User, cluster, files_under, scene};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB me: #1 \"at\" home";

fn read(user: &User, name: &str) -> String {
    fs::read_to_string(user.folder().join(name)).unwrap()
}

fn named<'a>(list: &'a [Value], name: &str) -> &'a Value {
    list.iter().find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list:?}"))
}

#[test]
fn init_writes_a_valid_file_for_each_provider() {
    for (provider, flavor) in
        [("infomaniak", "a2-ram4-disk0"), ("ovh", "d2-4"), ("openstack", "m1.medium"), ("exoscale", "standard.medium")]
    {
        let user = User::new();
        fs::create_dir(user.home().join(".ssh")).unwrap();
        fs::write(user.home().join(".ssh/id_ed25519.pub"), format!("\u{feff}{KEY}\r\n")).unwrap();
        let outcome = user.run(&format!("init no --provider {provider} --access 198.51.100.7")).succeeds();
        assert_eq!(outcome.stderr.contains("is a guess"), provider == "openstack", "{outcome}");
        user.run("validate").succeeds().says("3 servers and 1 agent").never_says("open to the world");

        let written: Value = serde_yaml::from_str(&read(&user, "cluster.yaml")).unwrap();
        assert_eq!((written.text("name"), written["servers"][0].text("flavor")), ("no", flavor));
        assert!(written.text("image").contains("Ubuntu 24.04"), "{written}");
        assert_eq!(written["ssh"]["authorized_keys"], json!([KEY]));
        assert!(read(&user, ".gitignore").lines().contains(&"*.rke2.yaml"));
    }
}

#[test]
fn init_gives_volumes_to_a_flavor_with_too_small_a_disk() {
    for (provider, sizes) in [("infomaniak", json!([10, 20])), ("ovh", json!([null, null]))] {
        let user = User::new();
        user.run(&format!("init --provider {provider} --access 198.51.100.7")).succeeds();
        let written: Value = serde_yaml::from_str(&read(&user, "cluster.yaml")).unwrap();
        for pool in [&written["servers"][0], &written["agents"][0]] {
            assert_eq!(json!([pool["boot_volume"]["size"], pool["rke2_volume"]["size"]]), sizes, "{provider}");
        }
    }
}

#[test]
fn init_loses_nothing() {
    let user = User::new();
    user.write(".gitignore", "target\r\n.rke2w/");
    user.run("init --provider ovh --access 0.0.0.0/0").succeeds().says("open to the world").says("no public key");
    let ignored = read(&user, ".gitignore");
    assert!(ignored.starts_with("target\r\n.rke2w/\n") && ignored.matches(".rke2w/").count() == 1, "{ignored}");

    let before = files_under(&user.folder());
    user.run("init --provider infomaniak").fails().says("cluster.yaml exists already");
    assert!(files_under(&user.folder()) == before);

    user.run("init --provider ovh --access 198.51.100.7 -f second.yaml").succeeds();
    assert_eq!(read(&user, ".gitignore"), ignored);
    user.run("init --provider ovh --access 198.51.100.7 -f new/cluster.yaml --region GRA11").succeeds();
    user.run("plan --offline -f new/cluster.yaml").succeeds().says("region GRA11");
}

#[test]
fn init_writes_nothing_from_bad_input() {
    let user = User::new();
    fs::write(user.home().join("id"), "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n").unwrap();
    for (arguments, cause) in [
        ("", "--provider"),
        ("--provider ovh", "--access"),
        ("Demo --provider ovh --access 198.51.100.7", "not a valid name"),
        ("--provider ovh --access home", "`home`"),
        ("--provider ovh --access 198.51.100.7 --ssh-key ../home/id", "is a private key"),
        ("--provider ovh --access 198.51.100.7 --ssh-key missing.pub", "missing.pub"),
    ] {
        user.run(&format!("init {arguments}")).fails().says(cause).never_says("hunter2");
        assert!(files_under(&user.folder()).is_empty(), "{arguments}");
    }
}

#[test]
fn flavors_need_no_file_and_no_login() {
    let user = User::new();
    let run = |arguments: &str| user.run(&format!("flavors --offline --provider infomaniak {arguments}"));
    run("").succeeds().says("CHF/month").says("a4-ram16-disk0 4 16 0 0 16.35 open");
    run("nvl4-a8-ram16-disk0").succeeds().says("on-request").says("ask Infomaniak's support");
    run("a3-ram5-disk0").succeeds().says("unlisted");
    run("a4-ram16-dsk0").fails().says("did you mean `a4-ram16-disk0`");
    run("-f missing.yaml").fails().says("missing.yaml");

    let ovh = user.run("flavors --offline --provider ovh --json").succeeds().json();
    let price = |name| &named(ovh.list("flavors"), name)["monthly"];
    assert_eq!((price("b3-8"), price("b3-32")), (&json!(37.38), &Value::Null));
    user.run("flavors --offline --provider ovh --region US-EAST-VA-1").succeeds().never_says("37.38");
    user.run("flavors --offline --provider openstack").fails().says("leave --offline out");
    user.run("flavors --provider ovh").fails().says("--offline");
}

#[test]
fn live_flavors_are_the_projects_own() {
    let (_cloud, api, user) = scene();
    let in_cloud = api.named("nova/flavors/detail", "flavors", "a2-ram4-disk0");
    let listed = user.run("flavors --json").succeeds().json();
    let flavor = named(listed.list("flavors"), "a2-ram4-disk0");
    assert_eq!((flavor.id(), flavor.number("memory_mib"), &flavor["monthly"]), (in_cloud.id(), 4096, &Value::Null));

    fs::remove_file(user.folder().join("cluster.yaml")).unwrap();
    let listed = user.run("flavors --json --provider infomaniak").succeeds().json();
    assert_eq!(named(listed.list("flavors"), "a2-ram4-disk0")["monthly"], 5.88);
    let access = |name| named(listed.list("flavors"), name).text("access");
    assert_eq!((access("a2-ram4-disk0"), access("a12-ram48-disk50-perf1")), ("open", "absent"));
}

#[test]
fn completions_know_the_commands_and_flags() {
    let user = User::new();
    for shell in ["bash", "zsh", "fish"] {
        user.run(&format!("completions {shell}")).succeeds().says("ssh-config").says("no-kubeconfig");
    }
    user.run("completions csh").fails().says("bash");
}

#[test]
fn markdown_says_all_that_the_text_says() {
    let user = User::with(&cluster(3));
    user.edit(|cluster| cluster["access"]["ssh"] = json!(["0.0.0.0/0"]));
    let plan = |format| user.run(&format!("plan --offline --provider infomaniak --format {format}")).succeeds().stdout;
    let (text, markdown) = (plan("text"), plan("markdown"));

    let unescaped = markdown.replace('\\', "");
    let lost = text.split_whitespace().filter(|word| *word != "!" && !unescaped.contains(word)).collect_vec();
    assert_eq!(lost, [""; 0], "{markdown}");
    for part in
        ["| demo-server-3 | server | a2-ram4-disk0 |", "```mermaid\nflowchart LR\n", "public --> front", "3 servers"]
    {
        assert!(markdown.contains(part), "no `{part}` in\n{markdown}");
    }
    user.describe(&cluster(1));
    assert!(plan("markdown").contains("public --> pool0"));
    user.run("plan --offline --format markdown --json").fails().says("leave --json out");
}

#[test]
fn no_kubeconfig_takes_out_that_step_alone() {
    let user = User::with(&cluster(3));
    let steps = |flag| user.run(&format!("plan --offline --json {flag}")).succeeds().json().list("steps").to_vec();
    let mut all = steps("");
    assert_eq!(all.pop().unwrap()["action"], "write-kubeconfig");
    assert_eq!(steps("--no-kubeconfig"), all);
}

#[test]
fn output_has_the_clouds_addresses_and_ids() {
    let (cloud, api, user) = scene();
    user.apply().succeeds();
    let made = api.inventory();
    let (public, machine) = (made["floatingips"][0].text("floating_ip_address"), made.named("servers", "demo-pool-1"));
    let private = made.port_of("demo-pool-1")["fixed_ips"][0].text("ip_address");
    cloud.take_requests();

    let output = user.run("output --json").succeeds().json();
    assert_eq!((output.text("api"), output.text("vip")), (&*format!("https://{public}:6443"), "192.168.42.4"));
    assert_eq!(
        output["nodes"][1],
        json!({ "name": "demo-pool-1", "role": "agent", "pool": "pool", "machine_id": machine.id(), "private_ip": private, "public_ip": null, "user": "ubuntu" })
    );
    assert_eq!(named(output.list("resources"), "api").id(), made["floatingips"][0].id());
    user.run("output").succeeds().says(public).says(&format!("demo-pool-1 agent {private} ubuntu")).says(machine.id());
    assert_eq!(cloud.take_writes(), [""; 0]);
}

#[test]
fn openssh_and_ansible_get_pinned_host_keys_and_no_secret() {
    let (_cloud, _, user) = scene();
    user.edit(|cluster| cluster["agents"][0]["name"] = "web-eu".into());
    user.apply().succeeds();

    let config = user
        .run("ssh-config")
        .succeeds()
        .says("none of your SSH keys is authorized on the nodes")
        .never_says("PRIVATE")
        .stdout;
    assert_eq!(config, read(&user, ".rke2w/demo.ssh_config"));
    assert_eq!(config.matches("ProxyJump demo-jump\n").count(), 2);
    assert_eq!(config.matches("StrictHostKeyChecking yes\n").count(), 3);
    let known_hosts = read(&user, ".rke2w/demo.known_hosts");
    let keys_of = |host| known_hosts.lines().filter_map(|line| line.strip_prefix(host)).collect_vec();
    assert_eq!(keys_of("demo-jump "), keys_of("demo-server-1 "));
    assert!(keys_of("demo-web-eu-1 ").len() == 1 && keys_of("demo-web-eu-1 ") != keys_of("demo-jump "));
    user.run("ssh-config --identity missing").fails().says("missing is not a file");

    let inventory: Value = serde_yaml::from_str(&user.run("output --format ansible").succeeds().stdout).unwrap();
    let groups = &inventory["all"]["children"];
    assert_eq!(groups["pool_web_eu"]["hosts"], json!({ "demo-web-eu-1": {} }));
    let path = user.folder().canonicalize().unwrap().join(".rke2w/demo.ssh_config");
    assert_eq!(
        groups["servers"]["hosts"]["demo-server-1"]["ansible_ssh_common_args"],
        format!("-F {}", path.display())
    );

    user.destroy().succeeds();
    assert!(!path.exists() && !path.with_extension("known_hosts").exists());
}

#[test]
fn without_a_cluster_there_is_nothing_to_reach() {
    let (_cloud, _, user) = scene();
    for command in ["output", "kubeconfig --merge", "ssh server-1 ls -l", "ssh-config"] {
        user.run(command).fails().says("no state of a cluster demo").says("rke2w apply");
    }
    assert_eq!(files_under(&user.folder()).len(), 1);
}
