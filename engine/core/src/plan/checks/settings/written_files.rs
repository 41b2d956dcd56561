//! The files of `cloud_config.write_files` that the push, which comes later, would overwrite.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;

use crate::blueprint::MachineSetting;
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::render::{ManagedFile, Renderer};

pub(super) fn check(context: &PlanContext, renderer: &Renderer, findings: &mut Findings) -> Result<(), Problem> {
    let records = context.state.into_iter().flat_map(|state| state.nodes.values());
    let in_use: BTreeSet<_> = records.filter_map(|it| it.built_with.get(MachineSetting::CloudConfig.key())).collect();

    // Each path's problem, and whether a machine was made with it.
    let mut overwritten = BTreeMap::new();
    for node in context.blueprint.nodes.iter().unique_by(|node| &node.template.pool.path) {
        let pool = &node.template.pool;
        let written: BTreeSet<_> = pool.host.cloud_config.files().map(|(path, _)| path).collect();
        if written.is_empty() {
            continue;
        }
        let pushed = renderer.files(node)?.with_placeholders();
        for file in pushed.iter().filter(|it| written.contains(&PathBuf::from(&it.file.path))) {
            let place = context.blueprint.cluster.origin.place(&format!("{}.cloud_config.write_files", pool.path));
            let (_, is_in_use) = overwritten.entry(file.file.path.clone()).or_insert((problem(file).at(place), false));
            *is_in_use |= in_use.contains(&pool.host.cloud_config.fingerprint());
        }
    }
    for (problem, is_in_use) in overwritten.into_values() {
        if is_in_use {
            let advice = problem.hint.clone().unwrap_or_default();
            findings.warn(problem.hint(format!("{advice}; any change of `cloud_config` replaces the nodes")));
        } else {
            findings.error(problem);
        }
    }
    Ok(())
}

fn problem(ManagedFile { file, cause, .. }: &ManagedFile) -> Problem {
    let hint = match *cause {
        "SSH keys" => "remove the entry, and use `ssh.authorized_keys`".to_owned(),
        setting if !setting.contains(' ') => format!("remove the entry, and use `{setting}`"),
        _ => "remove the entry, or give it another path".to_owned(),
    };
    Problem::new(format!("cloud_config.write_files: rke2w overwrites {} before RKE2 starts", file.path)).hint(hint)
}
