//! Clusters behind a proxy, and settings that are taken back.

use super::*;

const PROXY: &str = "proxy: { url: 'http://me:hunter2-proxy@proxy.invalid:3128' }\n";

fn holders(model: &Model, text: &str) -> Vec<String> {
    let world = model.world();
    let files = world.machines.values().flat_map(|machine| &machine.files);
    files.filter(|(_, contents)| contents.contains(text)).map(|(path, _)| path.clone()).sorted().dedup().collect()
}

#[tokio::test(start_paused = true)]
async fn a_proxy_comes_by_the_push_alone_and_can_change_and_go() {
    let yaml = file(1, 1) + PROXY;
    let model = built(&yaml).await;
    assert_converged(&model, &yaml, 1).await;
    assert!(model.world().machines.values().all(|machine| !machine.user_data.contains("proxy.invalid")));
    assert_eq!(
        holders(&model, "hunter2-proxy"),
        [
            "/etc/default/rke2-agent",
            "/etc/default/rke2-server",
            "/etc/rke2w/egress.conf",
            "/var/lib/rancher/rke2/server/manifests/rke2w-proxy.yaml"
        ]
    );

    for (yaml, gone) in [(yaml.replace("hunter2", "hunter3"), "hunter2"), (file(1, 1), "proxy.invalid")] {
        model.world().changes.clear();
        apply(&model, &yaml).await.unwrap();
        assert_eq!(changes(&model, "start"), ["start demo-server-1", "start demo-pool-1"]);
        assert_eq!(holders(&model, gone), [""; 0]);
        assert_converged(&model, &yaml, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn machines_made_for_a_proxy_do_not_wait_once_it_is_gone() {
    let model = Model::new();
    apply_in(Scope::MachinesOnly, &model, &(file(1, 1) + PROXY)).await.unwrap();
    apply(&model, &file(1, 1)).await.unwrap();
    assert_converged(&model, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_containerd_template_and_a_profile_can_be_taken_back() {
    let (model, yaml) = (Model::new(), file(1, 1) + "rke2_config: { profile: cis }\ncontainerd_template: c.tmpl");
    let mut operator = model.operator(&file(1, 1), Scope::Cluster);
    operator.cluster = crate::spec::from_files(&yaml, &[("site/c.tmpl", "[mine]\r\n")]);
    operator.apply(operator.propose().await.unwrap(), &Silence).await.unwrap();
    let template = holders(&model, "[mine]\n");
    assert_eq!((template.len(), holders(&model, "kernel.panic").len()), (1, 1));

    apply(&model, &file(1, 1)).await.unwrap();
    assert_eq!(holders(&model, "{{ template \"base\" . }}"), template);
    assert_eq!([holders(&model, "kernel.panic"), holders(&model, "ExecStartPre")].concat(), [""; 0]);
    assert_converged(&model, &file(1, 1), 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_manifest_counts_as_applied_with_its_values() {
    let model = Model::new();
    let manifest = "apiVersion: v1\nkind: ConfigMap\ndata:\n  api: https://${API_ADDRESS}";
    let mut operator = model.operator(&file(1, 1), Scope::Cluster);
    operator.cluster = crate::spec::from_files(
        &(file(1, 1) + "manifests: [{ path: a.yaml, values: {} }]"),
        &[("site/a.yaml", manifest)],
    );
    let outcome = operator.apply(operator.propose().await.unwrap(), &Silence).await;
    assert!(outcome.is_ok() && operator.propose().await.unwrap().plan.steps.is_empty());
    assert_eq!(holders(&model, "\"api\": \"https://203.0.113.").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_first_boot_setting_replaces_the_nodes_that_it_is_for() {
    let model = built(&(file(1, 1) + "cloud_config: { runcmd: [date] }")).await;
    let edited = file(1, 1) + "cloud_config: { runcmd: [uptime] }";
    apply(&model, &edited).await.unwrap();
    assert_converged(&model, &edited, 1).await;
    assert!(model.world().machines.values().all(|machine| machine.user_data.contains("uptime")));
}
