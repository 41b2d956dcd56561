//! What the settings that rke2w passes on to RKE2, the kubelet, Cilium and cloud-init need in order to work.
//!
//! Only a command that carries out the file's edits makes these checks, and they never make a value unreadable. So a
//! cluster that already runs with such a setting can still be reached, repaired and destroyed.

mod cilium;
mod cloud_init;
mod kubelet;
mod node_files;
mod rke2;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use self::node_files::needs_users_file;
use super::reading::origin::lineage;
use super::reading::report::Report;
use super::{Cluster, Pool};
use crate::problem::Problem;

pub fn check(cluster: &Cluster, report: &Report) {
    let mut review = Review { report, pool: None, reported: BTreeSet::new() };
    cilium::check(cluster, &mut review);
    for pool in cluster.pools.iter().take_while(|_| !report.is_full()) {
        review.pool = Some(pool);
        rke2::check(cluster, pool, &mut review);
        kubelet::check(cluster, pool, &mut review);
        node_files::check(pool, &mut review);
        cloud_init::check(pool, &mut review);
    }
}

/// Reports a problem once, where its setting is written, however many pools inherit that setting.
struct Review<'a> {
    report: &'a Report,
    /// The pool whose settings are being checked.
    pool: Option<&'a Pool>,
    reported: BTreeSet<(String, String)>,
}

impl Review<'_> {
    fn refuse(&mut self, setting: &str, cause: impl std::fmt::Display, hint: impl std::fmt::Display) {
        self.tell(Report::refuse, setting, Problem::new(cause).hint(hint));
    }

    fn warn(&mut self, setting: &str, cause: impl std::fmt::Display, hint: impl std::fmt::Display) {
        self.tell(Report::caution, setting, Problem::new(cause).hint(hint));
    }

    fn tell(&mut self, how: fn(&Report, &str, Problem), setting: &str, problem: Problem) {
        let is_written = |path: &str| self.report.is_written(path);
        // The nearest key around the setting that the file has tells whether it is the pool's own.
        let own = self.pool.and_then(|pool| {
            let written = |path: &str| is_written(&format!("{}.{path}", pool.path));
            let nearest = lineage(setting).find(|path| written(path) || is_written(path))?;
            written(nearest).then(|| format!("{}.{setting}", pool.path))
        });
        let is_of_file = setting.starts_with("rke2_config.") && !is_written(setting) && is_written("rke2_config_files");
        let (path, problem) = match own.filter(|path| !is_of_file || is_written(path)) {
            Some(path) => (path, problem),
            None if is_of_file => ("rke2_config_files".to_owned(), problem.during(&setting["rke2_config.".len()..])),
            None => (setting.to_owned(), problem),
        };
        if self.reported.insert((path.clone(), problem.message.clone())) {
            how(self.report, &path, problem);
        }
    }
}
