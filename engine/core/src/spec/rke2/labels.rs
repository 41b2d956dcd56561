//! Labels and taints, by Kubernetes's rules. A kubelet that is given a bad one does not start.

use std::collections::{BTreeMap, HashSet};

use crate::cloud::Toleration;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::{choice, choose, is_dns_label, not_a};
use crate::spec::reading::yaml::Value;
use crate::spec::{Taint, TaintEffect};

const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
/// The exceptions to `RESERVED_DOMAINS` that a kubelet may set, as in `k8s.io/kubelet/pkg/apis`.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
const EFFECTS: [(&str, TaintEffect); 3] = [
    ("NoSchedule", TaintEffect::NoSchedule),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
];
const WORD_RULE: &str = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

pub fn labels(field: &Field) -> Read<BTreeMap<String, String>> {
    field.map(|name, field| {
        if let Err(problem) = key(name).and_then(|_| check_kubelet_may_set(name)) {
            field.refuse(problem);
        }
        value(field.text()?).map(Some)
    })
}

fn check_kubelet_may_set(label: &str) -> Read<()> {
    let Some((domain, name)) = label.split_once('/') else { return Ok(()) };
    let is_under = |parent: &&str| domain == *parent || domain.ends_with(&format!(".{parent}"));
    if RESERVED_DOMAINS.iter().any(is_under)
        && !KUBELET_DOMAINS.iter().any(is_under)
        && !KUBELET_LABELS.contains(&label)
    {
        return Err(Problem::new(format!("a node may not give itself a label under {domain}"))
            .hint(format!("use `node.kubernetes.io/{name}` or a prefix of your own, or set it with `kubectl label`")));
    }
    Ok(())
}

pub fn taints(field: &Field) -> Read<Vec<Taint>> {
    let mut seen = HashSet::new();
    let taints = field.list(|item| {
        let taint = match item.node.value {
            Value::Map(_) => taint_from_table(item)?,
            _ => Some(taint_from_text(item.text()?)?),
        };
        if let Some(Taint { key, effect, .. }) = &taint
            && !seen.insert(format!("{key}:{effect:?}"))
        {
            return Err(Problem::new(format!("`{key}` already has a {effect:?} taint")).hint("keep one of the two"));
        }
        Ok(taint)
    });
    Ok(taints.into_iter().flatten().collect())
}

fn taint_from_table(field: &Field) -> Read<Option<Taint>> {
    field.table(|table| {
        let key = table.required("key", "dedicated", |field| key(field.text()?));
        let value = table.optional("value", |field| value(field.text()?));
        let effect = table.required("effect", "NoSchedule", effect);
        Some(Taint { key: key?, value, effect: effect? })
    })
}

fn taint_from_text(text: &str) -> Read<Taint> {
    let (pair, effect_text) = text
        .rsplit_once(':')
        .ok_or_else(|| not_a("a taint", text).hint("write `key=value:NoSchedule`, or `{ key, value, effect }`"))?;
    let (key_text, value_text) = pair.split_once('=').unwrap_or((pair, ""));
    let value = Some(value(value_text)?).filter(|value| !value.is_empty());
    Ok(Taint { key: key(key_text)?, value, effect: choose(effect_text, &EFFECTS)? })
}

/// Reads a toleration as in a pod's spec. `operator` is checked and then dropped, as it follows from `value`.
pub fn toleration(field: &Field) -> Read<Toleration> {
    let (toleration, operator) = field.table(|table| {
        let toleration = Toleration {
            key: table.optional("key", |field| key(field.text()?)),
            value: table.optional("value", |field| value(field.text()?)),
            effect: table.optional("effect", effect).map(|effect| format!("{effect:?}")),
        };
        (toleration, table.optional("operator", |field| choice(field, &["Equal", "Exists"].map(|it| (it, it)))))
    })?;
    match (operator, &toleration.key, &toleration.value) {
        (None | Some("Exists"), _, None) | (None | Some("Equal"), Some(_), Some(_)) => Ok(toleration),
        _ => Err(Problem::new("this is not a valid toleration")
            .hint("write `{ key, value }` with `operator: Equal`, or no `value` with `operator: Exists`")),
    }
}

fn effect(field: &Field) -> Read<TaintEffect> {
    choice(field, &EFFECTS)
}

fn key(text: &str) -> Read<String> {
    let is_valid = match text.split_once('/') {
        Some((domain, name)) => domain.len() <= 253 && domain.split('.').all(is_dns_label) && is_word(name),
        None => is_word(text),
    };
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        not_a("a valid key", text).hint(format!("use {WORD_RULE}; a prefix such as `example.com/` may come first"))
    })
}

fn value(text: &str) -> Read<String> {
    let is_valid = text.is_empty() || is_word(text);
    is_valid.then(|| text.to_owned()).ok_or_else(|| not_a("a valid value", text).hint(format!("use {WORD_RULE}")))
}

fn is_word(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || matches!(c, '-' | '_' | '.'))
}
