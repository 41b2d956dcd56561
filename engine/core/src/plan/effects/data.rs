//! The data that a plan deletes. A run needs `--delete-data` for any of it.

use std::path::Path;

use itertools::Itertools;

use super::{Change, ObjectEffect};
use crate::blueprint::{MachineSetting, keys};
use crate::cloud::{Key, Kind};
use crate::kubernetes::{Claim, LocalVolume};
use crate::manifests::Preview;
use crate::node::NodeName;
use crate::plan::{Action, InPlaceChange, PlanContext, Steps};
use crate::render::{data_of_addon, is_chart_disabled};
use crate::state::NodeRecord;
use crate::text::counted;

/// Where a node's `rke2_volume` is mounted.
const RKE2_FOLDER: &str = "/var/lib/rancher/rke2";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataLoss {
    /// Such as `Namespace orders`. It identifies the loss.
    pub subject: String,
    /// Such as `2 PersistentVolumeClaims`.
    pub contents: Option<String>,
    pub cause: String,
}

impl DataLoss {
    pub fn subject_of_volume(volume: &Key) -> String {
        format!("the {volume}")
    }

    pub fn subject_of_unknown_volumes(node: &str) -> String {
        format!("any local PersistentVolume on {node}")
    }
}

impl Claim {
    pub fn subject(&self) -> String {
        format!("PersistentVolumeClaim {}/{}", self.namespace, self.name)
    }
}

impl LocalVolume {
    pub fn subject(&self) -> String {
        format!("PersistentVolume {} on {}", self.name, self.node)
    }
}

pub(super) fn of(context: &PlanContext, steps: &Steps, objects: &[ObjectEffect]) -> Vec<DataLoss> {
    // Until a cluster is bootstrapped, nothing can have written to its disks.
    if !context.is_bootstrapped() {
        return Vec::new();
    }
    let of_objects = objects.iter().flat_map(|object| of_object(context, object));
    let all = of_disks(context, steps).into_iter().chain(of_objects).chain(of_addons(context, steps));
    all.unique_by(|loss| loss.subject.clone()).collect()
}

fn of_disks(context: &PlanContext, steps: &Steps) -> Vec<DataLoss> {
    let mut losses = Vec::new();
    let mut lose =
        |subject, contents, cause: &str| losses.push(DataLoss { subject, contents, cause: cause.to_owned() });
    for action in steps.iter().map(|step| &step.action) {
        let (key, cause) = match action {
            Action::Delete { resource, reason } => (resource.key(), reason.as_deref().unwrap_or_default()),
            Action::InPlaceChange { node, how: InPlaceChange::Rebuild(_) } => {
                (Kind::Machine.key(node), context.node_changes.rebuilds.get(node).map_or("", |it| &it.reason))
            }
            _ => continue,
        };
        if keys::is_data_volume(&key) {
            let size = context.seen.inventory.volume(&key).map(|it| format!("{} GiB", it.disk.size_gib));
            lose(DataLoss::subject_of_volume(&key), size, cause);
        }
        let node = keys::machine_of(&key).and_then(|node| context.state?.nodes.get_key_value(node));
        let Some((node, record)) = node.filter(|(_, record)| record.enrolled_with.is_some()) else { continue };
        if key.kind == Kind::Machine {
            let partitions = mounts(record, MachineSetting::Partitions).filter(|(name, _)| *name != "root");
            partitions.for_each(|(name, _)| lose(format!("the partition {name} of {node}"), None, cause));
        }
        // Any other node waits for the API before it goes, and its volumes are looked at then.
        let is_unknown = context.seen.workloads.is_none() && context.node_changes.rebuilds.contains_key(node);
        if key.kind == Kind::Machine && is_unknown && context.blueprint.cluster.workloads_on_servers {
            let contents = Some("which only the API could list".to_owned());
            lose(DataLoss::subject_of_unknown_volumes(node), contents, cause);
        }
        let volumes = context.seen.workloads.iter().flat_map(|workloads| &workloads.local_volumes);
        for volume in lost_local_volumes(volumes, &key, record) {
            lose(volume.subject(), volume.claim.as_ref().map(|claim| format!("the claim {claim}")), cause);
        }
    }
    losses
}

/// The local PersistentVolumes whose data is on a disk: a volume, or the root disk of a machine.
pub fn lost_local_volumes<'a>(
    volumes: impl Iterator<Item = &'a LocalVolume>,
    disk: &Key,
    record: &NodeRecord,
) -> Vec<&'a LocalVolume> {
    volumes.filter(|volume| keys::machine_of(disk) == Some(&volume.node) && disk_of(volume, record) == *disk).collect()
}

/// A volume with no path, or on a raw device, counts as being on the root disk, as nothing shows otherwise.
fn disk_of(volume: &LocalVolume, record: &NodeRecord) -> Key {
    let rke2 = record.sizes.contains_key(keys::RKE2_VOLUME).then_some((keys::RKE2_VOLUME, RKE2_FOLDER));
    let holds_it = |(_, mount): &(&str, &str)| {
        !mount.is_empty() && volume.path.as_ref().is_some_and(|it| Path::new(it).starts_with(mount))
    };
    let holder =
        mounts(record, MachineSetting::DataVolumes).chain(rke2).filter(holds_it).max_by_key(|(_, mount)| mount.len());
    holder.map_or(Kind::Machine.key(&volume.node), |(name, _)| keys::volume(&volume.node, name))
}

/// The entries of a setting that the state stores as `name=value, name=value`.
fn mounts(record: &NodeRecord, setting: MachineSetting) -> impl Iterator<Item = (&str, &str)> {
    record
        .built_with
        .get(setting.key())
        .into_iter()
        .flat_map(|list| list.split(", "))
        .filter_map(|it| it.split_once('='))
}

fn of_object(context: &PlanContext, ObjectEffect { change, id, file, .. }: &ObjectEffect) -> Vec<DataLoss> {
    let (observed, workloads) = (context.seen.objects.as_ref(), context.seen.workloads.as_ref());
    let claims = || workloads.into_iter().flat_map(|workloads| &workloads.claims);
    if *change != Change::Delete {
        // RKE2 uninstalls a release from its old namespace.
        let moves = matches!(observed.and_then(|it| it.previews.get(id)), Some(Preview::Changes(fields))
            if id.is_chart() && fields.iter().any(|field| field.path == "spec.targetNamespace"));
        let cause = format!("its `targetNamespace` changes in {file}");
        return Vec::from_iter(moves.then(|| DataLoss {
            subject: id.to_string(),
            contents: Some("its release".into()),
            cause,
        }));
    }
    let cause = format!("no longer in {file}");
    let contents = match () {
        () if id.is_namespace() => match claims().filter(|claim| claim.namespace == id.name).count() {
            0 => Some("all that is in it".to_owned()),
            count => Some(counted(count, "PersistentVolumeClaim")),
        },
        () if id.is_crd() => Some("all objects of its kind".to_owned()),
        () => id.is_chart().then(|| "its release".to_owned()),
    };
    let own = id.holds_data().then(|| DataLoss { subject: id.to_string(), contents, cause: cause.clone() });
    let uid = observed.and_then(|it| it.live.get(id)).map(|live| &live.uid);
    let owned = claims().filter(|claim| uid.is_some_and(|uid| claim.owners.contains(uid))).map(|claim| DataLoss {
        subject: claim.subject(),
        contents: None,
        cause: format!("its owner, {id}, is {cause}"),
    });
    own.into_iter().chain(owned).collect()
}

/// The releases of the provider's and of RKE2's own charts that the servers' new files uninstall.
fn of_addons(context: &PlanContext, steps: &Steps) -> Vec<DataLoss> {
    let withdrawn = steps.iter().flat_map(|step| match &step.action {
        Action::Withdraw { files, .. } => files.as_slice(),
        _ => &[],
    });
    let withdrawn =
        withdrawn.filter_map(|file| data_of_addon(&file.path)).map(|it| (it, "the provider no longer supplies it"));

    let starts = |server: &NodeName| {
        let is_start = |it: &Action| {
            matches!(it, Action::Join(_) | Action::Resume(_) | Action::Restart { .. } | Action::Upgrade(_))
        };
        steps.iter().any(|step| is_start(&step.action) && step.action.node() == Some(server))
    };
    let servers =
        context.blueprint.servers().filter(|it| !context.options.leaves_edits && starts(&it.name)).collect_vec();
    let installed = context.seen.cluster.iter().flat_map(|cluster| cluster.manifests.keys());
    let is_disabled = |chart: &&String| {
        servers.iter().any(|it| is_chart_disabled(&context.blueprint.cluster, &it.template.pool, chart))
    };
    let disabled = installed
        .filter(is_disabled)
        .map(|chart| (format!("the Helm release {chart}"), "the servers' settings disable it"));
    withdrawn
        .chain(disabled)
        .map(|(subject, cause)| DataLoss { subject, contents: None, cause: cause.to_owned() })
        .collect()
}
