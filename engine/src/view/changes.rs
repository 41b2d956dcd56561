//! A plan's effects as the lines of a diff.

use itertools::Itertools;
use rke2w_core::plan::{Change, DataLoss, Effects, Impact, NodeEffect, ObjectEffect, ResourceEffect};

use super::counted;
use super::page::{Body, DiffLine};

/// An object with more changed fields, such as a CRD of a new release, shows only this many.
const LISTED_FIELDS: usize = 40;

fn line(sign: char, depth: usize, text: impl ToString) -> DiffLine {
    DiffLine { sign, depth, text: text.to_string() }
}

pub fn sign(change: Change) -> char {
    match change {
        Change::Create => '+',
        Change::Update => '~',
        Change::Delete => '-',
    }
}

pub fn settings(effects: &Effects) -> Body {
    let sign = |old: bool, new: bool| {
        if old && new {
            '~'
        } else if new {
            '+'
        } else {
            '-'
        }
    };
    Body::Diff(effects.settings.iter().map(|it| line(sign(it.old.is_some(), it.new.is_some()), 0, it)).collect())
}

/// Nodes that get the same change share a line.
pub fn nodes(effects: &Effects) -> Body {
    let joining = (!effects.new_nodes.is_empty()).then(|| {
        let verb = if effects.new_nodes.len() == 1 { "joins" } else { "join" };
        line('+', 0, format!("{} {verb}", names(effects.new_nodes.iter().map(|node| node.as_str()).collect())))
    });
    let groups = effects.nodes.chunk_by(|a, b| (a.impact, &a.cause) == (b.impact, &b.cause));
    let changed = groups.filter_map(|group| {
        let NodeEffect { impact, cause, .. } = group.first()?;
        let (one, several) = match impact {
            Impact::Live => ("is updated live", "are updated live"),
            Impact::Restart => ("restarts RKE2", "restart RKE2"),
            Impact::Reboot => ("reboots", "reboot"),
            Impact::Replace => ("is replaced", "are replaced"),
            Impact::Remove => ("is removed", "are removed"),
        };
        let (nodes, verb) =
            (names(group.iter().map(|it| it.node.as_str()).collect()), if group.len() == 1 { one } else { several });
        Some(line(if *impact == Impact::Remove { '-' } else { '~' }, 0, format!("{nodes} {verb}: {cause}")))
    });
    Body::Diff(joining.into_iter().chain(changed).collect())
}

fn names(nodes: Vec<&str>) -> String {
    match nodes.as_slice() {
        [first, .., last] if nodes.len() > 10 => format!("{}, from {first} to {last},", counted(nodes.len(), "node")),
        _ => nodes.join(", "),
    }
}

pub fn resources(effects: &Effects) -> Body {
    let lines = |ResourceEffect { change, key, detail, added_rules, removed_rules }: &ResourceEffect| {
        let rules =
            added_rules.iter().map(|it| line('+', 1, it)).chain(removed_rules.iter().map(|it| line('-', 1, it)));
        let rules = rules.collect_vec();
        let text = if detail.is_empty() || !rules.is_empty() { key.to_string() } else { format!("{key}: {detail}") };
        [line(sign(*change), 0, text)].into_iter().chain(rules)
    };
    Body::Diff(effects.resources.iter().flat_map(lines).collect())
}

pub fn objects(effects: &Effects) -> Body {
    let of_object = |ObjectEffect { change, id, fields, .. }: &ObjectEffect| {
        let note = match (change, fields.as_deref()) {
            (Change::Update, Some([])) => ": no field changes",
            (Change::Update, None) => ": the API cannot tell which fields change before the run",
            _ => "",
        };
        let (listed, others) =
            fields.as_deref().map_or((&[][..], &[][..]), |it| it.split_at(it.len().min(LISTED_FIELDS)));
        let more = (!others.is_empty()).then(|| line('~', 2, format!("and {} more, which --json lists", others.len())));
        let head = line(sign(*change), 1, format!("{id}{note}"));
        [head].into_iter().chain(listed.iter().map(|field| line('~', 2, field))).chain(more).collect_vec()
    };
    let files = effects.objects.chunk_by(|a, b| a.file == b.file);
    let lines = files.flat_map(|objects| {
        objects.first().map(|it| line('~', 0, &it.file)).into_iter().chain(objects.iter().flat_map(of_object))
    });
    Body::Diff(lines.collect())
}

pub fn outages(effects: &Effects) -> Body {
    Body::Diff(effects.outages.iter().map(|outage| line('~', 0, outage)).collect())
}

pub fn data(effects: &Effects) -> Body {
    let loss = |DataLoss { subject, contents, cause }: &DataLoss| {
        line('-', 0, format!("{subject}{}: {cause}", contents.iter().map(|it| format!(", with {it}")).join("")))
    };
    Body::Diff(effects.data.iter().map(loss).collect())
}

pub fn unmanaged_pods(effects: &Effects) -> Body {
    Body::Diff(
        effects.unmanaged_pods.iter().map(|pod| line('-', 0, format!("Pod {}, on {}", pod.name, pod.node))).collect(),
    )
}
