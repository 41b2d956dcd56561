//! A state that is lost, and a computer at an address that the file does not name.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use async_trait::async_trait;

use super::*;
use crate::apply::recovery::{Acquaintance, Origin, Recovery, Vault};
use crate::apply::snapshots::{Buckets, Objects};
use crate::cloud::Credential;
use crate::node::{Jump, NodeError, PublicKey, SnapshotFile, Target, Visitor};
use crate::render::snapshots::Bucket;
use crate::secret::Secret;
use crate::state::{Keyring, State};

/// Stand-ins for the model's bucket, and for its user at an SSH client.
struct Outside {
    model: Arc<Model>,
    keyring: Keyring,
    objects: RefCell<BTreeMap<String, Vec<u8>>>,
}

struct User(Arc<Model>);

impl Outside {
    fn admit(&self, key: &Credential) -> Result<(), Problem> {
        let exists = self.model.world().resources(Kind::BucketKey).any(|it| it.id.0 == key.id);
        exists.then_some(()).ok_or_else(|| Problem::new("no such key"))
    }

    async fn deposit(&self, yaml: &str) {
        let vault = Vault { keyring: &self.keyring, objects: self };
        assert_eq!(self.model.operator(yaml, Scope::Cluster).deposit(&vault, None).await, []);
    }

    fn lose_state(&self) -> State {
        self.model.world().state.take().unwrap()
    }

    async fn recover(&self, yaml: &str, id: &str, from: Option<Origin>, trusts: bool) -> Result<Recovery, Problem> {
        let trust = |_, _: &PublicKey| trusts.then_some(()).ok_or_else(|| Problem::new("not trusted"));
        let acquaintance = Acquaintance { visitor: &User(self.model.clone()), trust: &trust };
        let operator =
            Operator { buckets: Arc::new(User(self.model.clone())), ..self.model.operator(yaml, Scope::Cluster) };
        operator.recover(Some(id), from, &Vault { keyring: &self.keyring, objects: self }, &acquaintance).await
    }
}

#[async_trait(?Send)]
impl Objects for Outside {
    async fn get(&self, _: &Bucket, name: &str, key: &Credential) -> Result<Option<Vec<u8>>, Problem> {
        self.admit(key).map(|()| self.objects.borrow().get(name).cloned())
    }

    async fn put(&self, _: &Bucket, name: &str, contents: Vec<u8>, key: &Credential) -> Result<(), Problem> {
        self.admit(key).map(|()| _ = self.objects.borrow_mut().insert(name.to_owned(), contents))
    }
}

#[async_trait(?Send)]
impl Buckets for User {
    async fn list(&self, _: &Bucket, _: &str, _: &Credential) -> Result<Vec<SnapshotFile>, Problem> {
        let file = |it: &model::Snapshot| SnapshotFile { name: it.name.clone(), size: 1, written: it.taken };
        Ok(self.0.world().snapshots.iter().map(file).collect())
    }
}

#[async_trait]
impl Visitor for User {
    async fn host_key(&self, address: SocketAddr, _: Option<&Jump>) -> Result<PublicKey, NodeError> {
        let world = self.0.world();
        let name = world.machine_at(address.ip()).ok_or_else(|| NodeError::Unreachable("timed out".into()))?;
        Ok(world.machines[name].host_key.clone())
    }

    async fn read(&self, node: &Target, path: &str) -> Result<Option<Secret>, NodeError> {
        Ok(self.0.world().connect(node)?.files.get(path).map(Secret::new))
    }
}

async fn deposited(yaml: &str) -> Outside {
    let outside = Outside { model: built(yaml).await, keyring: Keyring::generate(), objects: RefCell::default() };
    outside.deposit(yaml).await;
    outside
}

#[tokio::test(start_paused = true)]
async fn either_copy_is_the_whole_state_by_any_way_in() {
    let bastion = "bastion: { flavor: a2-ram4-disk0, boot_volume: { size: 6 } }\n";
    for yaml in [file(3, 1), file(1, 1) + bastion] {
        let outside = deposited(&yaml).await;
        for origin in [Origin::Bucket, Origin::Servers] {
            let lost = outside.lose_state();
            let recovery = outside.recover(&yaml, &lost.owner.cluster_id, Some(origin), true).await.unwrap();
            assert_eq!((recovery.closed_snapshots, recovery.warnings), (Vec::new(), Vec::new()));
            let recovered = outside.model.world().state.clone().unwrap();
            assert_eq!(recovered, State { recipients: recovered.recipients.clone(), ..lost });
            assert_eq!(steps(&outside.model, &yaml).await, [""; 0]);
            assert_eq!(outside.model.world().resources(Kind::BucketKey).count(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_keep_no_earlier_token_and_its_snapshots_are_named() {
    // Without a deposit, it is as if the rotation had been killed in its last moment.
    for deposits in [true, false] {
        let yaml = file(1, 1);
        let outside = deposited(&yaml).await;
        let model = &outside.model;
        let old = model.world().state.clone().unwrap().server_token;
        pursue(model, &yaml, Intent::default(), Errand::Rotate(Rotation::Token)).await.unwrap();
        if deposits {
            outside.deposit(&yaml).await;
            assert!(model.world().machines["demo-server-1"].files.values().all(|text| !text.contains(old.expose())));
        }

        let lost = outside.lose_state();
        let recovery = outside.recover(&yaml, &lost.owner.cluster_id, Some(Origin::Servers), true).await.unwrap();
        let closed = recovery.closed_snapshots.iter().map(|it| &it.name).join(" ");
        assert!(closed.contains("before-rotation") && !(deposits && closed.contains("after-rotation")), "{closed}");
        assert_eq!(model.world().state.as_ref().unwrap().server_token, lost.server_token);
        assert_eq!(steps(model, &yaml).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bucket_alone_brings_back_a_cluster_with_no_server() {
    let yaml = file(1, 1);
    let outside = deposited(&yaml).await;
    let model = &outside.model;
    pursue(model, &yaml, Intent::default(), Errand::Rotate(Rotation::Token)).await.unwrap();
    outside.deposit(&yaml).await;
    let lost = outside.lose_state();
    model.world().lose("demo-server-1");

    let recovery = outside.recover(&yaml, &lost.owner.cluster_id, Some(Origin::Bucket), false).await.unwrap();
    assert_eq!(recovery.closed_snapshots, []);
    pursue(model, &yaml, Intent::default(), operations::restore(model, 0)).await.unwrap();
    assert_whole(model, &yaml, 1).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_saved_without_a_copy_and_a_trusted_host_key() {
    let yaml = file(1, 1) + "etcd_snapshots: { state_copy: false }";
    let outside = deposited(&yaml).await;
    let id = outside.lose_state().owner.cluster_id;
    assert!(outside.objects.borrow().is_empty());
    assert!(outside.recover(&yaml, &id, None, false).await.unwrap_err().message.ends_with("not trusted"));
    assert_eq!(outside.model.world().state, None);
}

#[tokio::test(start_paused = true)]
async fn no_token_is_lost_to_a_stale_state_an_old_copy_or_a_missing_key() {
    let yaml = file(1, 1);
    let mut outside = deposited(&yaml).await;
    let model = outside.model.clone();
    let stale = model.world().state.clone().unwrap();
    let id = &stale.owner.cluster_id;
    pursue(&model, &yaml, Intent::default(), Errand::Rotate(Rotation::Token)).await.unwrap();
    let newest = model.world().state.clone();
    assert!(outside.recover(&yaml, id, None, true).await.unwrap_err().message.contains("a later token"));
    outside.deposit(&yaml).await;

    let copies = outside.objects.borrow().clone();
    model.world().state = Some(stale.clone());
    let vault = Vault { keyring: &outside.keyring, objects: &outside };
    assert_eq!(model.operator(&yaml, Scope::Cluster).deposit(&vault, None).await.len(), 1);
    assert_eq!(*outside.objects.borrow(), copies);

    outside.keyring = Keyring::generate();
    model.world().state.clone_from(&newest);
    assert!(outside.recover(&yaml, id, None, true).await.unwrap_err().hint.unwrap().contains("--from servers"));
    outside.recover(&yaml, id, Some(Origin::Servers), true).await.unwrap();
    assert_eq!(model.world().state, newest);
}

#[tokio::test(start_paused = true)]
async fn a_visitor_gets_in_for_one_run_and_the_next_mends_a_killed_one() {
    let (yaml, runner) = (file(1, 1), Ipv4Addr::new(203, 0, 113, 9));
    let model = Model::new();
    model.world().home = Some(runner);
    let is_open = || model.world().resources(Kind::RuleSet).any(|set| format!("{set:?}").contains("203.0.113.9"));
    let visit = async |yaml: &str| {
        let mut operator = model.operator(yaml, Scope::Cluster);
        operator.intent.visitors = vec![std::net::IpAddr::from(runner).into()];
        operator.with_visitors(async |it| it.pursue(Errand::Apply, |_, _| Ok(Box::new(Silence))).await.map(drop)).await
    };
    for yaml in [&yaml, &file(1, 2)] {
        visit(yaml).await.unwrap();
        assert!(!is_open());
    }
    assert_eq!(model.world().registered.len(), 3);
    assert!(visit(&file(1, 2).replace("a2-ram4", "a2-ram3")).await.is_err() && !is_open());

    model.world().moments_left = Some(3);
    assert!(model.unless_killed(visit(&file(1, 2))).await.is_none() && is_open());
    model.world().home = None;
    apply(&model, &file(1, 2)).await.unwrap();
    assert!(!is_open());
}
