//! The model's nodes, as the engine reaches them.

use std::net::SocketAddr;

use async_trait::async_trait;
use base64::prelude::*;
use tokio::time::Instant;

use super::{Machine, Model, ROUND_TRIP, World};
use crate::cloud::Role;
use crate::node::*;
use crate::render::first_boot::FIREWALL_RULES;
use crate::secret::Secret;
use crate::state::generate_key_pair;

impl World {
    fn ca(&self, name: &str) -> Option<&str> {
        Some(&self.clusters[self.machines[name].database?.cluster].ca)
    }
}

impl Model {
    /// An attempt that gets no connection is no change, and no moment to be killed at.
    async fn knock(&self, node: &Target) -> Result<(), NodeError> {
        tokio::time::sleep(ROUND_TRIP).await;
        self.world().connect(node).map(drop)
    }

    async fn on<T>(&self, verb: &str, node: &Target, act: impl FnOnce(&mut Machine) -> T) -> Result<T, NodeError> {
        self.knock(node).await?;
        self.change(format!("{verb} {}", node.name), |world| world.connect(node).map(act)).await
    }
}

#[async_trait(?Send)]
impl crate::apply::snapshots::Buckets for Model {
    async fn list(
        &self,
        _: &crate::render::snapshots::Bucket,
        _: &str,
        _: &crate::cloud::Credential,
    ) -> Result<Vec<SnapshotFile>, crate::problem::Problem> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Nodes for Model {
    async fn inspect(&self, node: &Target) -> Result<NodeFacts, NodeError> {
        self.look(|world| {
            world.connect(node)?;
            let (machine, is_active) = (&world.machines[&node.name], world.is_active(&node.name));
            let preparation = machine.preparation();
            Ok(NodeFacts {
                has_database: preparation == Preparation::Done
                    && machine.database.is_some()
                    && node.name.contains("server"),
                rke2_version: (preparation == Preparation::Done).then(|| machine.version.to_string()),
                preparation,
                unit: match machine.unit {
                    None => Unit::Stopped,
                    Some(_) if is_active => Unit::Active,
                    Some(_) if machine.is_running() && machine.has_arrived && machine.has_notified => Unit::Active,
                    Some(_) => Unit::Starting { restarts: 0, rejection: machine.rejection.clone() },
                },
                needs_restart: machine.needs_restart && machine.unit.is_some(),
                files: machine.files.iter().map(|(path, text)| (path.clone(), Digest::of(text))).collect(),
                firewall: machine.firewall.clone(),
                ca: world.ca(&node.name).map(Digest::of),
                etcd_healthy: is_active && machine.is_server(),
                now: world.now(),
                certificates_expire: machine.certificates_expire,
                marks: machine.marks.clone(),
            })
        })
        .await
    }

    async fn inspect_cluster(&self, server: &Target, endpoint: SocketAddr) -> Result<Option<ClusterFacts>, NodeError> {
        self.look(|world| {
            let database = world.connect(server)?.database.filter(|_| world.is_active(&server.name));
            Ok(database.map(|database| {
                let node = |(name, node): (&String, &KubeNode)| {
                    let is_member = world.clusters[database.cluster].members.contains(name);
                    // A member that does not answer counts as no voter.
                    let voter = is_member && !world.learners.contains(name) && world.is_active(name);
                    (name.clone(), KubeNode { ready: world.is_active(name), voter, ..node.clone() })
                };
                let applied = |(path, text): (&String, &String)| {
                    let name = path.strip_prefix("/var/lib/rancher/rke2/server/manifests/")?.strip_suffix(".yaml")?;
                    (name.starts_with("user-") && !text.contains("kind: Unknown"))
                        .then(|| (name.to_owned(), Digest::of(text)))
                };
                ClusterFacts {
                    nodes: world.registered.iter().map(node).collect(),
                    manifests: world.machines[&server.name].files.iter().filter_map(applied).collect(),
                    endpoint_ca: world.server_at(endpoint.ip()).and_then(|holder| world.ca(holder)).map(Digest::of),
                }
            }))
        })
        .await
    }

    async fn perform(&self, node: &Target, task: &Task) -> Result<TaskState, NodeError> {
        self.knock(node).await?;
        let what = crate::plan::Action::Do { node: node.name.clone(), task: task.clone() }.verb();
        let subject = match task {
            Task::Drain { node, .. } | Task::Uncordon(node) | Task::RemoveMember(node) | Task::Forget(node) => node,
            _ => &node.name,
        };
        self.change(format!("{what} {subject}"), |world| {
            world.connect(node)?;
            world.perform(&node.name, task)
        })
        .await
    }

    async fn survey(&self, server: &Target, _: Option<std::net::Ipv4Addr>) -> Result<Survey, NodeError> {
        self.look(|world| world.connect(server).map(|_| Survey::default())).await
    }

    async fn list_snapshots(&self, server: &Target) -> Result<Vec<SnapshotFile>, NodeError> {
        self.look(|world| world.connect(server).map(|_| Vec::new())).await
    }

    async fn offer_host_key(&self, node: &Target) -> Result<PublicKey, NodeError> {
        self.on("offer", node, |machine| {
            machine.offered_key.get_or_insert_with(|| generate_key_pair().unwrap().public).clone()
        })
        .await
    }

    async fn switch_host_key(&self, node: &Target, offered: &PublicKey) -> Result<(), NodeError> {
        self.on("switch", node, |machine| {
            assert_eq!(machine.offered_key.as_ref(), Some(offered));
            machine.host_key = offered.clone();
        })
        .await
    }

    async fn resume_preparation(&self, node: &Target) -> Result<(), NodeError> {
        self.on("resume", node, |machine| machine.failures = machine.failures.saturating_sub(1)).await
    }

    async fn push(&self, node: &Target, files: &[NodeFile], needs_restart: bool) -> Result<(), NodeError> {
        self.on("push", node, |machine| {
            let is_single_use = |key: &PublicKey| machine.user_data.contains(key.to_string().trim());
            assert!(!node.login.host_keys.iter().any(is_single_use), "a secret is sent under a single-use host key");
            let is_hidden = files.iter().any(|file| file.path.starts_with("/var/lib/rancher/"));
            assert!(machine.preparation() == Preparation::Done || !is_hidden, "the data volume would hide these files");
            machine.needs_restart |= needs_restart;
            machine.files.extend(files.iter().map(|file| (file.path.clone(), file.contents.clone())));
        })
        .await
    }

    async fn load_firewall(&self, node: &Target, _: Guard) -> Result<(), NodeError> {
        self.on("firewall", node, |machine| machine.firewall = Some(Digest::of(&machine.files[FIREWALL_RULES]))).await
    }

    async fn start(&self, node: &Target, role: Role) -> Result<(), NodeError> {
        self.on("start", node, |machine| {
            if std::mem::take(&mut machine.needs_restart) || machine.unit.is_none() {
                (machine.unit, machine.rejection) = (Some((role, Instant::now())), None);
                (machine.running_version, machine.has_arrived) = (machine.version, false);
            }
        })
        .await?;
        let world = self.world();
        let is_joining =
            |machine: &&Machine| matches!(machine.unit, Some((Role::Server, _))) && machine.database.is_none();
        assert!(world.machines.values().filter(is_joining).count() <= 1, "etcd takes one learner at a time");
        Ok(())
    }

    async fn read_kubeconfig(&self, server: &Target) -> Result<Secret, NodeError> {
        self.look(|world| {
            world.connect(server)?;
            let config = serde_json::json!({
                "clusters": [{ "name": "default", "cluster": {
                    "server": "https://127.0.0.1:6443",
                    "certificate-authority-data": BASE64_STANDARD.encode(world.ca(&server.name).unwrap()),
                } }],
                "users": [{ "name": "default", "user": { "client-key-data": "a2V5" } }],
            });
            Ok(Secret::new(serde_yaml::to_string(&config).unwrap()))
        })
        .await
    }

    async fn read_log(&self, node: &Target, log: Log) -> Result<String, NodeError> {
        self.look(|world| world.connect(node).map(|_| format!("{log:?} log of {}", node.name))).await
    }

    async fn disconnect(&self) {}
}
