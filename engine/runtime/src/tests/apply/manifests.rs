//! The user's objects: those that must wait, those that fail, and those that hold data.

use rke2w_core::problem::ProblemKind;

use crate::tests::*;

const NAMESPACE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: { name: orders }\n";
const WIDGET: &str = "apiVersion: example.test/v1\nkind: Widget\nmetadata: { name: one }\n";

fn chart(name: &str, spec: &str) -> String {
    format!("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {{ name: {name} }}\nspec: {{ {spec} }}\n")
}

fn engine(simulator: &Arc<Simulator>, yaml: &str, files: &[(&str, &str)]) -> Engine {
    let mut engine = simulator.engine(yaml, Scope::Cluster);
    engine.cluster.manifests = files.iter().map(|(file, contents)| manifest(file, contents)).collect();
    engine
}

async fn apply_files(simulator: &Arc<Simulator>, files: &[(&str, &str)]) -> Result<(), Problem> {
    let result = fulfil(&engine(simulator, &file(1, 1), files), Request::Apply).await;
    result.map(drop).map_err(|findings| findings.errors.into_iter().exactly_one().unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_object_that_the_api_refuses_fails_the_plan_with_its_file_and_the_reason() {
    let simulator = built(&file(1, 1)).await;
    for (fields, reason) in [("spec: { replicas: -1 }", "greater than or equal to 0"), ("spek: {}", ".spek")] {
        let deployment = format!("apiVersion: apps/v1\nkind: Deployment\nmetadata: {{ name: web }}\n{fields}\n");
        let problem = apply_files(&simulator, &[("a.yaml", NAMESPACE), ("web.yaml", &deployment)]).await.unwrap_err();
        assert!(["web.yaml", "Deployment web", reason].iter().all(|it| problem.to_string().contains(it)), "{problem}");
        assert_eq!(simulator.world().changes, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_waits_for_the_crd_of_a_chart_and_not_for_one_that_nothing_makes() {
    let (simulator, start) = (built(&file(1, 1)).await, Instant::now());
    let problem = apply_files(&simulator, &[("a.yaml", WIDGET)]).await.unwrap_err();
    assert!(problem.message.contains("no kind Widget") && start.elapsed() < Duration::from_secs(60), "{problem}");

    apply_files(&simulator, &[("a.yaml", WIDGET), ("b.yaml", &chart("widgets", "chart: widgets"))]).await.unwrap();
    assert!(simulator.world().kubernetes.get("Widget", "", "one").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_failing_chart_fails_every_apply_at_once_with_helms_reason() {
    let simulator = built(&file(1, 1)).await;
    let failing = chart("shop", r#"fails: "+ helm install\nError: a word is needed\n""#);
    for _ in 0..2 {
        let start = Instant::now();
        let problem = apply_files(&simulator, &[("shop.yaml", &failing)]).await.unwrap_err();
        let text = problem.to_string();
        assert!(text.contains("shop.yaml") && text.contains("Helm has failed: Error: a word is needed"), "{text}");
        assert!(start.elapsed() < Duration::from_secs(60));
    }
    apply_files(&simulator, &[("shop.yaml", &chart("shop", "chart: shop"))]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_namespace_of_a_protected_cluster_needs_both_flags() {
    let (simulator, yaml) = (Simulator::new(), file(1, 1) + "protect: true\n");
    fulfil(&engine(&simulator, &yaml, &[("orders.yaml", NAMESPACE)]), Request::Apply).await.unwrap();
    let empty_the_file = async |deletes_data, unprotects| {
        let options = PlanOptions { deletes_data, unprotects, ..PlanOptions::default() };
        let result =
            fulfil(&Engine { options, ..engine(&simulator, &yaml, &[("orders.yaml", "")]) }, Request::Apply).await;
        let exists = simulator.world().kubernetes.get("Namespace", "", "orders").is_some();
        (result.err().map(|findings| findings.errors[0].kind), exists)
    };
    assert_eq!(empty_the_file(true, false).await, (Some(ProblemKind::Protected), true));
    assert_eq!(empty_the_file(false, true).await, (Some(ProblemKind::NeedsConsent), true));
    assert_eq!(empty_the_file(true, true).await, (None, false));
}
