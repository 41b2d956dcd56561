//! The user's objects, against those of the add-ons.

use crate::manifests::Object;
use crate::manifests::document::{DefaultClass, Outline, outlines};
use crate::plan::PlanContext;
use crate::problem::{Findings, Problem};
use crate::render::Renderer;
use crate::spec::BUNDLED_CHARTS;

pub(super) fn check(context: &PlanContext, renderer: &Renderer, findings: &mut Findings) -> Result<(), Problem> {
    if context.objects.wanted.is_empty() {
        return Ok(());
    }
    let ours = renderer.addon_objects()?;
    for object in &context.objects.wanted {
        if ours.iter().any(|it| it.id == *object.id()) {
            report_collision(context, object, findings);
        } else if let Some(problem) = second_default(object, &ours).or_else(|| idle_config(context, object, &ours)) {
            findings.warn(problem);
        }
    }
    Ok(())
}

fn report_collision(context: &PlanContext, object: &Object, findings: &mut Findings) {
    let id = object.id();
    let instead = match id.kind.as_str() {
        "StorageClass" => "use `storage_classes`, or another name",
        "RuntimeClass" => "a pool's `gpu` or `runtime_classes` makes it",
        "HelmChart" if id.name == "rke2-cilium" => "use `cilium_values`",
        "HelmChart" if BUNDLED_CHARTS.contains(&id.name.as_str()) => {
            "to install your own, list RKE2's under `rke2_config.disable`"
        }
        _ => "change an add-on under `addons`, or give your object another name",
    };
    let problem = object.problem("the cluster's add-ons have this object too, and each would overwrite the other");
    // Release 0.1.0 kept neither applied settings nor an inventory.
    let state = context.state.filter(|_| context.is_bootstrapped());
    if state.is_some_and(|state| state.applied.is_none() || state.objects.iter().any(|it| it.reference.id == *id)) {
        findings.warn(problem.hint(format!(
            "give it the label `objectset.rio.cattle.io/prune=false` with kubectl, so that it is not deleted, and then \
             remove it from the manifest; {instead}"
        )));
    } else {
        findings.error(problem.hint(format!("remove it from the manifest; {instead}")));
    }
}

fn second_default(object: &Object, ours: &[Outline]) -> Option<Problem> {
    let text = Some(object).filter(|it| it.id().kind.ends_with("Class"))?.yaml();
    let role = outlines(text).pop()?.default?;
    let other = ours.iter().find(|it| it.default.as_ref() == Some(&role))?;
    let (result, hint) = match role {
        DefaultClass::Storage => (
            "a claim with no class gets whichever is newer",
            "remove the annotation, or list `storage_classes` with no default",
        ),
        DefaultClass::Snapshots { .. } => (
            "a VolumeSnapshot with no class fails",
            "remove the annotation, and name this class in the snapshots that need it",
        ),
    };
    Some(object.problem(format!("`{}` is the default class too, so {result}", other.id.name)).hint(hint))
}

/// A HelmChartConfig counts only for the HelmChart of its own name and namespace.
fn idle_config(context: &PlanContext, config: &Object, ours: &[Outline]) -> Option<Problem> {
    let id = Some(config.id()).filter(|id| id.configures_chart() && !id.is_chart())?;
    let charts = ours.iter().map(|it| &it.id).chain(context.objects.wanted.iter().map(Object::id));
    let namesakes: Vec<_> = charts.filter(|chart| chart.is_chart() && chart.name == id.name).collect();
    let hint = match (namesakes.first(), id.name.strip_prefix("rke2-")) {
        _ if namesakes.iter().any(|chart| chart.namespace == id.namespace) => return None,
        (Some(chart), _) => format!("give it `namespace: {}`", chart.namespace_or_default()),
        (None, Some(name @ ("ingress-nginx" | "traefik"))) => {
            format!("set `ingress-controller: {name}` under `rke2_config`, or remove it")
        }
        (None, _) if BUNDLED_CHARTS.contains(&id.name.as_str()) => "remove it".to_owned(),
        // Its chart may come from elsewhere.
        (None, _) => return None,
    };
    Some(config.problem("it has no effect, as its namespace has no such chart").hint(hint))
}
