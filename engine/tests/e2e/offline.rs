//! `validate`, `plan --offline` and `render`, with no account, network or state.

use itertools::Itertools;
use rke2w_testkit::json::Fields;
use serde_json::{Value, json};

use crate::harness::{User, cluster, files_under, pool, repository, scene};

fn on_infomaniak(servers: u32, agents: u32, agent_flavor: &str) -> Value {
    let mut cluster = cluster(servers);
    cluster["provider"] = "infomaniak".into();
    cluster["agents"] = json!([pool("pool", agents, agent_flavor)]);
    cluster
}

#[test]
fn infomaniaks_reference_clusters_have_their_prices() {
    for (servers, agents, flavor, monthly) in [
        (1, 1, "a1-ram2-disk0", 17.94),
        (1, 1, "a4-ram16-disk0", 31.35),
        (3, 1, "a4-ram16-disk0", 45.56),
        (3, 3, "a4-ram16-disk0", 80.72),
    ] {
        let user = User::with(&on_infomaniak(servers, agents, flavor));
        let cost = &user.run("plan --offline --json").succeeds().json()["cost"];
        assert_eq!((&cost["monthly"], &cost["currency"]), (&json!(monthly), &json!("CHF")));
        user.run("plan --offline").succeeds().says(&monthly.to_string()).says("CHF").says("2026-09-28");
    }
}

#[test]
fn the_infomaniak_example_has_the_price_that_the_manual_gives() {
    let user = User::new();
    user.write(
        "cluster.yaml",
        &std::fs::read_to_string(repository().join("examples/infomaniak/cluster.yaml")).unwrap(),
    );
    let monthly = user.run("plan --offline --json").succeeds().json()["cost"]["monthly"].to_string();
    assert!(
        std::fs::read_to_string(repository().join("docs/guides/clouds/infomaniak.md")).unwrap().contains(&monthly),
        "{monthly}"
    );
}

#[test]
fn the_files_mistakes_and_the_providers_come_in_one_run() {
    let mut cluster = on_infomaniak(2, 1, "a4-ram16-disk0");
    cluster["agents"][0]["boot_volume"] = Value::Null;
    User::with(&cluster).run("validate").fails().says("odd number").says("must boot from a volume");
}

#[test]
fn an_unknown_price_is_never_zero() {
    let user = User::with(&cluster(1));
    assert_eq!(user.run("plan --offline --json").succeeds().json()["cost"].get("monthly"), Some(&Value::Null));
    user.run("plan --offline").succeeds().says("unknown").never_says(" 0.00");

    // OVHcloud's floating IP has no known price, and its machines have.
    user.edit(|cluster| {
        cluster["provider"] = "ovh".into();
        cluster["servers"] = json!([{ "name": "server", "count": 1, "flavor": "b3-8" }]);
        cluster["agents"] = json!([{ "name": "pool", "count": 1, "flavor": "b3-8" }]);
    });
    user.run("plan --offline").succeeds().says("unknown").says("74.75").says("EUR").never_says(" 0.00");
}

#[test]
fn the_json_plan_keeps_the_contract() {
    let plan = User::with(&on_infomaniak(3, 2, "a4-ram16-disk0")).run("plan --offline --json").succeeds().json();

    let nodes = plan.list("nodes").iter().map(|node| format!("{} {}", node.text("role"), node.text("name")));
    let servers = ["server demo-server-1", "server demo-server-2", "server demo-server-3"];
    assert_eq!(nodes.collect_vec(), [&servers[..], &["agent demo-pool-1", "agent demo-pool-2"]].concat());
    assert!(!plan.list("steps").is_empty());
    assert!(plan.list("steps").iter().all(|step| step["action"].is_string() && !step["target"].is_null()));
    let subjects = plan.list("steps").iter().map(|step| json!([step["kind"], step["name"]])).collect_vec();
    for subject in [json!(["machine", "demo-pool-1"]), json!(["node", "demo-pool-1"]), json!(["cluster", null])] {
        assert!(subjects.contains(&subject), "{subject}");
    }
    assert_eq!(plan["warnings"], json!([]));
}

#[test]
fn the_output_is_the_same_on_every_run_and_machine() {
    let [first, second] = [(); 2].map(|()| {
        let user = User::with(&on_infomaniak(3, 3, "a4-ram16-disk0"));
        let commands = ["validate", "plan --offline", "plan --offline --json", "render --out out"];
        (commands.map(|command| user.run(command).succeeds().text()), files_under(&user.folder().join("out")))
    });
    assert_eq!(first.0, second.0);
    assert!(first.1 == second.1, "`render` wrote different files");
}

#[test]
fn a_login_is_not_used() {
    let (cloud, _, user) = scene();
    for command in ["validate", "plan --offline", "render --out out"] {
        user.run(command).succeeds();
    }
    assert!(cloud.take_requests().is_empty());
}

#[test]
fn every_example_validates_plans_and_renders() {
    let examples = files_under(&repository().join("examples"));
    let names = examples.keys().filter_map(|path| path.strip_suffix("/cluster.yaml"));
    // The providers among them must be built first, which `authors` does.
    let names = names.filter(|name| !name.starts_with("providers/")).collect_vec();
    assert!(["infomaniak", "openstack", "ovh"].iter().all(|name| names.contains(name)), "{names:?}");

    for name in names {
        let user = User::new();
        std::os::unix::fs::symlink(repository().join("examples").join(name), user.folder().join("example")).unwrap();
        let run = |command: &str| user.run(&format!("{command} -f example/cluster.yaml")).succeeds();
        run("validate");
        run("render --out out");
        let plan = run("plan --offline --json").warns("YOUR_ADDRESS").json();

        let rendered = files_under(&user.folder().join("out"));
        assert!(plan.list("nodes").len() >= 2);
        for node in plan.list("nodes").iter().map(|node| node.text("name")) {
            let user_data = &rendered[&format!("{node}/user-data.yaml")];
            assert!(user_data.starts_with(b"#cloud-config\n"), "{node}");
            serde_yaml::from_slice::<serde_yaml::Mapping>(user_data).unwrap();
            assert!(rendered.keys().any(|path| path.starts_with(&format!("{node}/files/etc/rancher/rke2/"))), "{node}");
        }
        assert_eq!(std::fs::read_dir(user.home()).unwrap().count(), 0, "{name} wrote in the home folder");
    }
    assert!(files_under(&repository().join("examples")) == examples, "a command wrote beside an example");
}

#[test]
fn manifests_do_not_grow_user_data() {
    let user = User::with(&cluster(1));
    user.run("render --out plain").succeeds();
    let manifest = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "large" }, "data": { "text": "a".repeat(1 << 20) },
    });
    user.write("large.yaml", &serde_yaml::to_string(&manifest).unwrap());
    user.edit(|cluster| cluster["manifests"] = json!(["large.yaml"]));
    user.run("render --out large").succeeds();

    let [plain, large] = ["plain", "large"].map(|name| files_under(&user.folder().join(name).join("demo-server-1")));
    assert!(plain["user-data.yaml"] == large["user-data.yaml"]);
    assert!(files_under(&user.folder().join("large"))["manifests.yaml"].len() > 1 << 20);
}

#[test]
fn every_mistake_is_reported_with_its_line() {
    let user = User::new();
    let lines = [
        "name: demo",
        "provider: infomaniak",
        "access: { ssh: [198.51.100.0/33] }",
        "servers: [{ name: server, count: 2, flavor: a2-ram4-disk20-perf1 }]",
        "agents: [{ name: pool, flavor: a2-ram4-disk20-perf1, lables: {} }]",
    ];
    user.write("cluster.yaml", &lines.join("\n"));

    let outcome = user.run("validate").fails();
    assert_eq!(outcome.stdout, "");
    outcome.says("cluster.yaml:3:").says("cluster.yaml:4:").says("cluster.yaml:5:").says("labels");
}

#[test]
fn a_usage_error_exits_one() {
    let user = User::with(&cluster(1));
    for (arguments, named) in [
        ("", "validate"),
        ("valdiate", "validate"),
        ("render", "--out"),
        ("plan --offline --colour", "--colour"),
        ("plan --offline --new-images", "cannot be used with"),
        ("validate -f missing.yaml", "missing.yaml"),
        ("validate --provider infomaniac", "infomaniak"),
    ] {
        assert_eq!(user.run(arguments).fails().says(named).stdout, "", "{arguments}");
    }
    assert!(user.run("--help").succeeds().stdout.contains("destroy"));
}

#[test]
fn the_version_names_the_interface_and_the_states_format() {
    let expected = format!("rke2w {} (provider interface 0.1.1, state format 1)\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(User::new().run("--version").succeeds().stdout, expected);
}

#[test]
fn detailed_exitcode_tells_changes_from_errors() {
    let user = User::with(&cluster(1));
    user.run("plan --offline --detailed-exitcode").exits(2);

    user.describe(&cluster(2));
    user.run("plan --offline --detailed-exitcode").fails();
}

#[test]
fn a_public_network_takes_only_as_many_nodes_as_user_data_can_name() {
    let user = User::with(&crate::harness::cluster(3));
    user.edit(|cluster| {
        cluster["network"] = serde_json::json!({ "public": "ext-net1", "pod_cidr": "10.64.0.0/12" });
        cluster["agents"][0]["count"] = 300.into();
    });
    user.run("plan --offline --machines-only").succeeds();
    user.edit(|cluster| cluster["agents"][0]["count"] = 2200.into());
    user.run("plan --offline --machines-only").fails().says("the cloud allows").says("names every machine");
}

#[cfg(target_os = "linux")]
#[test]
fn a_plan_fits_into_a_limited_address_space() {
    let user = User::with(&on_infomaniak(3, 2, "a4-ram16-disk0"));
    let plan = user.command("plan --offline");
    let mut limited = std::process::Command::new("/bin/sh");
    limited.args(["-c", r#"ulimit -v 3000000; exec "$@""#, "sh"]).arg(plan.get_program()).args(plan.get_args());
    limited.current_dir(user.folder()).env_clear().envs(plan.get_envs().filter_map(|(name, it)| Some((name, it?))));
    let output = limited.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
