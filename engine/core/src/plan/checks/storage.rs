//! The StorageClasses of a live cluster. Kubernetes refuses a change to one, which would fail the
//! upgrade of the whole chart that holds it.

use std::collections::BTreeMap;

use crate::cloud::StorageClass;
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::state::FixedClass;

/// Refuses a change to an existing class, warns of each class that is deleted, and returns the classes to pin.
pub(crate) fn settle(
    context: &PlanContext,
    wanted: &[StorageClass],
    reaches_servers: bool,
    findings: &mut Findings,
) -> BTreeMap<String, FixedClass> {
    let fixed = |class: &StorageClass| FixedClass { volume_type: class.volume_type.clone(), retain: class.retain };
    let mut classes: BTreeMap<_, _> = wanted.iter().map(|class| (class.name.clone(), fixed(class))).collect();
    if !context.is_bootstrapped() {
        return classes;
    }
    if context.options.leaves_edits {
        return context.blueprint.pins.storage_classes.clone();
    }
    let problem = |message| Problem::new(message).at(context.blueprint.cluster.origin.place("storage_classes"));
    for (name, pinned) in &context.blueprint.pins.storage_classes {
        match classes.get(name) {
            Some(class) if class != pinned => {
                let (from, to) = (describe(pinned), describe(class));
                let message = format!("Kubernetes cannot change the storage class `{name}` from {from} to {to}");
                findings
                    .error(problem(message).hint("set it back, and give the new settings to a class of another name"));
            }
            Some(_) => {}
            None if reaches_servers => findings.warn(
                problem(format!("the storage class `{name}` will be deleted"))
                    .hint("its volumes stay, but cannot grow, and new PersistentVolumeClaims for it stay pending"),
            ),
            None => _ = classes.insert(name.clone(), pinned.clone()),
        }
    }
    classes
}

fn describe(FixedClass { volume_type, retain }: &FixedClass) -> String {
    let volume_type = volume_type.as_ref().map(|name| format!("type: {name}, ")).unwrap_or_default();
    format!("`{volume_type}reclaim_policy: {}`", if *retain { "Retain" } else { "Delete" })
}
