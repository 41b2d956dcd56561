//! Building a cluster from nothing, and taking it down.

use crate::tests::*;

#[tokio::test(start_paused = true)]
async fn builds_and_destroys_one_three_and_five_servers() {
    for servers in [1, 3, 5] {
        let yaml = file(servers, 2);
        let simulator = built(&yaml).await;
        assert_converged(&simulator, &yaml, servers as usize).await;
        apply(&simulator, &yaml).await.unwrap();
        assert_eq!(simulator.world().changes, [""; 0], "a second apply does nothing");

        destroy(&simulator).await.unwrap();
        assert!(simulator.world().objects.is_empty() && simulator.world().state.is_none());
        assert!(!simulator.engine(&yaml, Scope::Cluster).kubeconfig.exists());
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_steps_that_affect_etcd_run_one_at_a_time() {
    let start = Instant::now();
    built(&file(3, 20)).await;
    let critical_path = sim::BUILD + sim::BOOT + sim::INSTALL + 3 * sim::JOIN;
    assert!(start.elapsed() < critical_path + sim::JOIN / 2, "{:?} of virtual time", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn writes_a_private_kubeconfig_named_after_the_cluster() {
    let simulator = built(&file(1, 1)).await;
    let path = simulator.engine(&file(1, 1), Scope::Cluster).kubeconfig;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let config: serde_yaml::Value = serde_yaml::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
    for list in ["clusters", "users", "contexts"] {
        assert_eq!(config[list][0]["name"], "demo");
    }
    assert!(config["clusters"][0]["cluster"]["server"].as_str().unwrap().starts_with("https://203.0.113."));

    std::fs::remove_file(&path).unwrap();
    assert_eq!(steps(&simulator, &file(1, 1)).await, ["write the kubeconfig"]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_kubeconfig_is_rewritten_once_the_servers_have_a_newer_one() {
    let (yaml, key) = (file(1, 1), rcgen::KeyPair::generate().unwrap());
    let simulator = built(&yaml).await;
    let mut expired = rcgen::CertificateParams::default();
    expired.not_after = rcgen::date_time_ymd(2026, 1, 1);
    let certificate =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, expired.self_signed(&key).unwrap().pem());
    let path = simulator.engine(&yaml, Scope::Cluster).kubeconfig;
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, text.replace("client-key-data: a2V5", &format!("client-certificate-data: {certificate}")))
        .unwrap();

    for (end, wanted) in [("2026-01-01T00:00Z", &[][..]), ("2028-01-01T00:00Z", &["write the kubeconfig"])] {
        simulator.world().machines.values_mut().for_each(|it| it.certificates_expire = end.parse().ok());
        assert_eq!(steps(&simulator, &yaml).await, wanted);
    }
    apply(&simulator, &yaml).await.unwrap();
    assert_converged(&simulator, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn secrets_reach_only_the_nodes_that_need_them() {
    let simulator = built(&file(3, 1)).await;
    let world = simulator.world();
    let state = world.state.as_ref().unwrap();
    let credential = &state.credential.as_ref().unwrap().credential.secret;
    for (name, machine) in &world.machines {
        let holds = |secret: &rke2w_core::secret::Secret| {
            assert!(!machine.user_data.contains(secret.expose()));
            machine.files.values().any(|text| text.contains(secret.expose()))
        };
        let is_server = name.contains("server");
        assert_eq!(
            [&state.server_token, credential, &state.agent_token].map(holds),
            [is_server, is_server, true],
            "{name}"
        );
        assert!(!holds(&state.client_key.private));
    }
}

#[tokio::test(start_paused = true)]
async fn machines_only_touches_no_node_and_a_plain_apply_finishes() {
    let (simulator, yaml) = (Simulator::new(), file(3, 1));
    apply_in(Scope::MachinesOnly, &simulator, &yaml).await.unwrap();
    assert!(simulator.world().changes.iter().all(|change| change.starts_with("create") || change == "save state"));
    simulator.world().changes.clear();
    apply(&simulator, &yaml).await.unwrap();
    assert_eq!(changes(&simulator, "create"), [""; 0]);
    assert_converged(&simulator, &yaml, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_registrys_password_arrives_byte_for_byte_and_only_by_the_push() {
    let password = r#"a$b #c;"d'\e`é"#;
    let quoted = serde_json::to_string(password).unwrap();
    let yaml = format!(
        "{}registries: {{ configs: {{ a.example: {{ auth: {{ username: me, password: {quoted} }} }} }} }}",
        file(1, 1)
    );
    let simulator = built(&yaml).await;
    for machine in simulator.world().machines.values() {
        let written: serde_yaml::Value =
            serde_yaml::from_str(&machine.files["/etc/rancher/rke2/registries.yaml"]).unwrap();
        assert_eq!(written["configs"]["a.example"]["auth"]["password"], password);
        assert!(!machine.user_data.contains("a$b"));
    }
}
