//! The results that `--json` prints. `docs/reference/json.md` describes each field.

use itertools::Itertools;
use rke2w_core::blueprint::Node;
use rke2w_core::ops::destroy::KeptVolume;
use rke2w_core::plan::{Action, Plan, Step, Steps, cost};
use rke2w_core::problem::{Findings, Problem};
use rke2w_core::secret::mask;
use rke2w_runtime::destroy::RetainedSnapshots;
use serde_json::{Value, json};

pub fn plan(plan: &Plan) -> Value {
    let blueprint = &plan.blueprint;
    let (items, prices) = (cost::items(blueprint), blueprint.profile.prices.as_ref());
    let item = |item: &cost::Item| json!({ "name": item.name, "quantity": item.quantity, "monthly": item.monthly.map(cost::Money::rounded) });
    json!({
        "cluster": blueprint.cluster.name,
        "region": blueprint.profile.region,
        "offline": blueprint.account.is_none(),
        "security_groups": blueprint.pins.security_groups,
        "nodes": list(&blueprint.nodes, node),
        "changes": list(&plan.effects, |it| json!({ "node": it.node, "effect": it.impact, "cause": mask(&it.cause) })),
        "digest": blueprint.account.as_ref().map(|_| plan.digest()),
        "steps": list(plan.steps.iter(), step),
        "warnings": list(&plan.warnings, problem),
        "cost": {
            "monthly": cost::total(&items).map(cost::Money::rounded),
            "currency": prices.map(|prices| &prices.currency),
            "complete": items.iter().all(|item| item.monthly.is_some()),
            "prices_date": prices.map(|prices| &prices.date),
            "items": list(&items, item),
        },
    })
}

pub fn destroy_plan(cluster: &str, steps: &Steps, volumes: &[KeptVolume], warnings: &[Problem]) -> Value {
    json!({
        "cluster": cluster,
        "steps": list(steps.iter(), step),
        "warnings": list(warnings, problem),
        "kept_snapshots": null,
        "kept_volumes": list(volumes, kept_volume),
    })
}

fn kept_volume(KeptVolume { id, name, disk, monthly }: &KeptVolume) -> Value {
    json!({
        "id": id,
        "name": mask(name),
        "size_gib": disk.size_gib,
        "type": disk.volume_type,
        "monthly": monthly.as_ref().map(|(money, _)| money.rounded()),
        "currency": monthly.as_ref().map(|(_, currency)| currency),
    })
}

pub fn retained_snapshots(retained_snapshots: Option<&RetainedSnapshots>) -> Value {
    retained_snapshots
        .map(|it| json!({ "cluster_id": it.cluster_id, "buckets": it.buckets, "tokens_file": it.tokens.as_ref().map(|path| path.to_string_lossy()) }))
        .into()
}

pub fn valid(plan: &Plan) -> Value {
    failure(&Findings { errors: Vec::new(), warnings: plan.warnings.clone() })
}

pub fn failure(findings: &Findings) -> Value {
    json!({ "errors": list(&findings.errors, problem), "warnings": list(&findings.warnings, problem) })
}

fn list<T>(items: impl IntoIterator<Item = T>, each: impl Fn(T) -> Value) -> Value {
    items.into_iter().map(each).collect()
}

fn node(node: &Node) -> Value {
    let template = &node.template;
    json!({
        "name": node.name,
        "role": node.role(),
        "pool": template.pool.name,
        "flavor": template.pool.flavor,
        "image": template.image_name,
        "rke2_version": template.rke2_version,
        "zone": node.zone,
    })
}

fn step(step: &Step) -> Value {
    let reason = match &step.action {
        Action::Update { change, .. } => Some(mask(change)),
        Action::DeleteAddonResource(addon_resource) => Some(mask(&addon_resource.reason())),
        Action::Delete { reason, .. } => reason.as_deref().map(mask),
        Action::Push { files, .. } | Action::Restart { files, .. } | Action::Withdraw { files, .. } => {
            Some(files.iter().map(|file| &file.path).join(", "))
        }
        _ => None,
    };
    let after = [step.after.as_slice(), &step.behind].concat();
    let (kind, name) = match (step.action.resource(), step.action.node()) {
        (Some(key), _) => (json!(key.kind), Some(key.name.clone())),
        (None, Some(node)) => (json!("node"), Some(node.to_string())),
        (None, None) => (json!("cluster"), None),
    };
    json!({
        "id": step.id,
        "action": step.action.verb(),
        "kind": kind,
        "name": name,
        "target": step.action.target(),
        "reason": reason,
        "after": after,
    })
}

pub(super) fn problem(problem: &Problem) -> Value {
    json!({
        "message": mask(&problem.message),
        "hint": problem.hint.as_deref().map(mask),
        "file": problem.place.as_ref().map(|place| &place.file),
        "line": problem.place.as_ref().map(|place| place.line),
        "evidence": problem.evidence.as_deref().map(mask),
    })
}
