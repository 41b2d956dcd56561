//! What rke2w must never do, checked after each change that it makes.

use std::collections::BTreeMap;

use itertools::{Itertools, MinMaxResult};
use rke2w_core::ops::{Stage, restore, rotate_token};

use super::{Machine, World};

pub(super) struct Vitals {
    /// The number of etcd members, if they have quorum.
    quorum_of: Option<usize>,
    serving_agents: usize,
    server_minors: BTreeMap<String, u32>,
    copies_of_etcd: usize,
    data_volumes: usize,
}

impl World {
    pub(super) fn vitals(&self) -> Vitals {
        let latest = self.clusters.len().checked_sub(1).filter(|latest| self.has_quorum(*latest));
        let is_serving = |(name, node): &(&String, &rke2w_core::node::KubeNode)| {
            !name.contains("server") && !node.cordoned && node.taints.is_empty() && self.is_active(name)
        };
        let servers = self.machines.iter().filter(|(_, machine)| machine.is_server());
        Vitals {
            quorum_of: latest.map(|latest| self.clusters[latest].members.len()),
            copies_of_etcd: self.shelved.len()
                + self.machines.iter().filter(|(name, it)| name.contains("server") && it.database.is_some()).count(),
            data_volumes: self
                .resources(rke2w_core::cloud::Kind::Volume)
                .filter(|it| it.name.ends_with("-data"))
                .count(),
            serving_agents: self.registered.iter().filter(is_serving).count(),
            server_minors: servers.map(|(name, machine)| (name.clone(), machine.running_version.minor())).collect(),
        }
    }

    pub(super) fn watch(&mut self, change: &str, before: &Vitals) {
        if self.is_being_destroyed {
            return;
        }
        let now = self.vitals();
        let operation = self.state.as_ref().and_then(|state| state.operation.as_ref());
        // A restore stops the cluster, and takes it back in time, on purpose.
        let is_resetting = operation.is_some_and(|it| matches!(it.stage, Stage::Restore(restore::Stage::Reset { .. })));
        let is_restoring = operation.is_some_and(|it| it.version.is_some());

        let bootstrapped = self.clusters.iter().map(|etcd| &etcd.ca).unique().count();
        let working = (0..self.clusters.len()).filter(|cluster| self.has_quorum(*cluster)).count();
        // The simulator takes etcd down with each restart. In real RKE2, a restart for only a new token leaves etcd
        // running, so the two members that remain after a server has died may restart for it.
        let is_spreading_token = operation.is_some_and(|it| it.stage == rotate_token::Stage::SpreadToken.into());
        let spares_etcd = is_spreading_token && before.quorum_of == Some(2) && change.starts_with("start ");
        let has_no_stand_in = before.quorum_of == Some(1) || spares_etcd;
        let (oldest, newest) = match now.server_minors.values().chain(before.server_minors.values()).minmax() {
            MinMaxResult::MinMax(oldest, newest) => (*oldest, *newest),
            MinMaxResult::OneElement(only) => (*only, *only),
            MinMaxResult::NoElements => (u32::MAX, 0),
        };
        let went_back = now.server_minors.iter().any(|(name, minor)| before.server_minors.get(name) > Some(minor));
        let started =
            change.strip_prefix("start ").and_then(|name| self.machines.get(name)).filter(|it| !it.is_server());
        let is_ahead =
            started.is_some_and(|agent| now.server_minors.values().any(|it| agent.running_version.minor() > *it));

        let has_lost_volume = now.data_volumes < before.data_volumes.min(self.wanted_data_volumes);
        let has_lost_etcd = before.copies_of_etcd > 0 && now.copies_of_etcd == 0;
        let watches_old_etcd = |machine: &Machine| machine.pods_watch.is_some_and(|it| it + 1 < self.clusters.len());
        let has_blind_pods = bootstrapped == 1 && !is_restoring && self.machines.values().any(watches_old_etcd);

        let faults = [
            (has_lost_volume || has_lost_etcd, "lost data"),
            (bootstrapped > 1 || working > 1, "a second cluster"),
            (before.quorum_of.is_some() && now.quorum_of.is_none() && !has_no_stand_in && !is_resetting, "lost quorum"),
            ((newest.saturating_sub(oldest) > 1 || went_back || is_ahead) && !is_restoring, "a forbidden skew"),
            (change.starts_with("drain") && before.serving_agents > 0 && now.serving_agents == 0, "no agent for DNS"),
            (has_blind_pods, "pods that outlived a restore"),
        ];
        let faults = faults.into_iter().filter(|(is_so, _)| *is_so).map(|(_, fault)| format!("{fault}, by `{change}`"));
        self.violations.extend(faults);
    }
}
