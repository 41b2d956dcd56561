//! The plan as text and as Markdown.

use console::Alignment::{Left, Right};
use itertools::Itertools;
use rke2w_core::blueprint::{Blueprint, Node};
use rke2w_core::cloud::{Identity, Key, Kind, Role, Spec};
use rke2w_core::ops::destroy::KeptVolume;
use rke2w_core::plan::{Action, Impact, NodeEffect, Plan, Step, Steps, cost};
use rke2w_core::problem::Problem;
use rke2w_runtime::destroy::DestroyPlan;

use super::page::{Body, Page, Section};
use super::{counted, markdown, settings, topology};

/// A longer list of similar items is shortened to its first and last item, or to a count.
const LISTED: usize = 5;

pub fn plan(plan: &Plan) -> Page {
    let blueprint = &plan.blueprint;
    let region = blueprint.profile.region.as_ref().map(|region| format!(", region {region}")).unwrap_or_default();
    let mut lead = vec![match &blueprint.account {
        Some(account) => format!("Project {}, as {}", account.identity.project_name, account.identity.user_name),
        None => "Offline: a new cluster, with nothing checked against the cloud".to_owned(),
    }];
    if plan.only_regains_access {
        lead.push("No server answers. This plan only regains access; the rest is planned after it.".to_owned());
    }
    lead.extend(plan.operation.iter().map(|command| format!("This is a stage of `rke2w {command}`.")));
    Page {
        title: format!("Cluster {} on {}{region}", blueprint.cluster.name, blueprint.profile.title),
        lead,
        sections: vec![
            Section::new("Nodes", nodes(blueprint)),
            Section::new("Network", Body::table([("Part", Left), ("Setting", Left)], settings::network(blueprint))),
            Section::new("Software", software(plan)),
            Section::new(
                "Settings",
                Body::table([("Part", Left), ("Setting", Left)], settings::settings(blueprint, plan.uses_bucket)),
            ),
            Section::new("Changes to nodes", effects(&plan.effects)),
            Section::new("Resources", resources(&plan.steps)),
            Section::new("Order", order(&plan.steps, blueprint)),
            cost(blueprint),
            warnings(&plan.warnings),
        ],
        summary: Some(summary(plan)),
    }
}

pub fn markdown(of: &Plan) -> String {
    markdown::page(&plan(of), &topology::mermaid(&of.blueprint))
}

pub fn destroy_plan(name: &str, identity: &Identity, destroy_plan: &DestroyPlan) -> Page {
    let deleted = destroy_plan.steps.iter().filter(|step| step.action.verb() == "delete").count();
    Page {
        title: format!("Cluster {name} in project {}, region {}", identity.project_name, identity.region),
        lead: Vec::new(),
        sections: vec![
            Section::new("Resources", resources(&destroy_plan.steps)),
            kept_volumes(&destroy_plan.remains.kept_volumes),
            warnings(&destroy_plan.remains.warnings),
        ],
        summary: Some(match destroy_plan.remains.kept_buckets.join(" and ").as_str() {
            "" => format!("Plan: {deleted} to delete, and then the state."),
            kept => {
                format!("Plan: {deleted} to delete. The snapshots in {kept} stay, with the tokens that decrypt them.")
            }
        }),
    }
}

fn kept_volumes(volumes: &[KeptVolume]) -> Section {
    let rows = volumes.iter().map(|KeptVolume { id, name, disk, monthly }| {
        let monthly = monthly.as_ref().map_or("unknown".to_owned(), |(money, currency)| format!("{money} {currency}"));
        [name.clone(), id.to_string(), disk.to_string(), monthly]
    });
    let body = Body::table([("PersistentVolume", Left), ("ID", Left), ("Disk", Left), ("Monthly", Right)], rows);
    Section::new("Volumes that stay, and their monthly cost (--delete-volumes deletes them)", body)
}

/// `3 servers and 1 agent`.
pub fn census(blueprint: &Blueprint) -> String {
    let servers = blueprint.servers().count();
    format!("{} and {}", counted(servers, Role::Server), counted(blueprint.nodes.len() - servers, Role::Agent))
}

fn nodes(blueprint: &Blueprint) -> Body {
    let row = |name: String, node: &Node, zone: Option<&String>| {
        let template = &node.template;
        let size = template.flavor.as_ref().map(|flavor| {
            let gpus = flavor.gpus.filter(|gpus| *gpus > 0).map(|gpus| format!(", {gpus} GPU")).unwrap_or_default();
            format!("{} vCPU, {} GiB{gpus}", flavor.cores, flavor.memory_mib as f64 / 1024.0)
        });
        [
            name,
            node.role().to_string(),
            template.pool.flavor.clone(),
            size.unwrap_or_default(),
            zone.cloned().unwrap_or_default(),
        ]
    };
    let pools = blueprint.nodes.chunk_by(|a, b| a.template.pool.name == b.template.pool.name);
    let rows = pools.flat_map(|pool| match pool {
        [first, .., last] if pool.len() > LISTED => vec![row(format!("{} … {}", first.name, last.name), first, None)],
        _ => pool.iter().map(|node| row(node.name.to_string(), node, node.zone.as_ref())).collect(),
    });
    let bastion = blueprint.bastion.iter().map(|it| {
        let [name, _, flavor, size, zone] = row(it.name.to_string(), it, it.zone.as_ref());
        [name, "bastion".to_owned(), flavor, size, zone]
    });
    let rows = rows.chain(bastion);
    Body::table(["Node", "Role", "Flavor", "Size", "Zone"].map(|heading| (heading, Left)), rows)
}

fn software(plan: &Plan) -> Body {
    let templates = || plan.blueprint.nodes.iter().map(|node| &node.template);
    let mut rows = vec![
        ["image".to_owned(), templates().map(|template| &template.image_name).unique().join(", ")],
        [
            "RKE2".to_owned(),
            format!("{}, with Cilium", templates().map(|template| template.rke2_version).dedup().join(", ")),
        ],
    ];
    let mirror = &plan.blueprint.cluster.egress.mirror;
    let describe = |(release, version): (&String, &String)| match plan.charts.iter().find(|it| it.release == *release) {
        Some(chart) => format!("{} {version}, from {}", chart.name, mirror.repository_of(chart)),
        None => format!("{release} {version}"),
    };
    rows.extend(plan.pins.addon_versions.iter().map(|addon| ["add-on".to_owned(), describe(addon)]));
    rows.extend(plan.blueprint.cluster.manifests.iter().map(|manifest| ["manifest".to_owned(), manifest.summary()]));
    Body::table([("Part", Left), ("Name and version", Left)], rows)
}

fn effects(effects: &[NodeEffect]) -> Body {
    let row = |effect: &NodeEffect| {
        let impact = match effect.impact {
            Impact::Live => "is updated live",
            Impact::Restart => "restarts RKE2",
            Impact::Reboot => "reboots",
            Impact::Replace => "is replaced",
            Impact::Remove => "is removed",
        };
        [effect.node.to_string(), impact.to_owned(), effect.cause.clone()]
    };
    Body::table([("Node", Left), ("Effect", Left), ("Cause", Left)], effects.iter().map(row))
}

fn resources(steps: &Steps) -> Body {
    let rows = steps.iter().filter_map(|step| {
        let (sign, detail) = match &step.action {
            Action::Create { spec, .. } => ("+", describe(spec)),
            Action::Update { change, .. } => ("~", change.clone()),
            Action::Await { .. } => ("~", "wait until it is ready".to_owned()),
            Action::DeleteAddonResource(addon_resource) => ("-", addon_resource.reason()),
            Action::DeleteIfEmpty(_) => ("-", "unless a snapshot arrives in it meanwhile".to_owned()),
            Action::Detach(_) => ("~", "detach it".to_owned()),
            Action::Delete { resource, .. } if resource.holds_objects() => ("-", "with all snapshots in it".to_owned()),
            Action::Delete { resource, reason } => {
                ("-", reason.clone().unwrap_or_else(|| resource.id.0.chars().take(36).collect()))
            }
            _ => return None,
        };
        let key = step.action.resource()?;
        Some((format!("{sign} {}", key.kind), key.name, detail))
    });
    let groups = rows.chunk_by(|(what, ..)| what.clone());
    let rows = groups.into_iter().flat_map(|(what, group)| match group.collect_vec() {
        group if group.len() > 4 * LISTED => vec![[what, format!("{} of them", group.len()), String::new()]],
        group => group.into_iter().map(|(what, name, detail)| [what, name, detail]).collect(),
    });
    Body::table([("Change", Left), ("Name", Left), ("Detail", Left)], rows)
}

fn describe(spec: &Spec<Key>) -> String {
    match spec {
        Spec::Credential => "for the cloud's add-ons".to_owned(),
        Spec::BucketKey(_) => "for the servers".to_owned(),
        Spec::Bucket => "for etcd's snapshots".to_owned(),
        Spec::Network(network) => format!("subnet {}", network.cidr),
        Spec::Router(_) => "to the external network".to_owned(),
        Spec::RuleSet(set) => counted(set.rules.len(), "rule"),
        Spec::PlacementGroup(placement) => placement.to_string(),
        Spec::Interface(interface) => {
            let unfiltered = (!interface.filtered).then(|| "no port security".to_owned());
            interface.address.map(|address| address.to_string()).into_iter().chain(unfiltered).join(", ")
        }
        Spec::LoadBalancer(balancer) => {
            let members = balancer.listeners.iter().map(|listener| listener.members.len()).max().unwrap_or(0);
            format!(
                "ports {}, to {}",
                balancer.listeners.iter().map(|it| it.port).join(" and "),
                counted(members, "node")
            )
        }
        Spec::Address(address) => address.target.iter().map(|target| format!("to the {target}")).join(""),
        Spec::Volume(volume) => volume.disk.to_string(),
        Spec::Machine(machine) => {
            machine.boot_volume.as_ref().map(|disk| format!("boot volume {disk}")).unwrap_or_default()
        }
        Spec::Firewall => String::new(),
    }
}

/// One line for each sequence of similar steps.
fn order(steps: &Steps, blueprint: &Blueprint) -> Body {
    let is_server = |step: &Step| step.action.node().map(|name| blueprint.servers().any(|server| server.name == *name));
    let phase = |step: &&Step| match &step.action {
        Action::Create { .. } | Action::Update { .. } | Action::Await { .. } | Action::Detach(_) => ("cloud", None),
        Action::Join(_) => ("join", is_server(step)),
        Action::AwaitReady(nodes) => ("await-ready", Some(nodes.len() == 1)),
        other => (other.verb(), None),
    };
    let phases = steps.iter().chunk_by(phase);
    let lines = phases.into_iter().filter_map(|(_, group)| {
        let group = group.collect_vec();
        let (first, last) = (group.first()?, group.last()?);
        let in_turn = last.after.iter().any(|earlier| *earlier >= first.id);
        let targets = match group.len() {
            ..=LISTED => group.iter().map(|step| step.action.target()).join(", "),
            count => counted(count, "node"),
        };
        Some(
            match &first.action {
                Action::Update { key: Key { kind: kind @ Kind::Address, .. }, change, .. } if group.len() == 1 => {
                    change.replacen(" it", &format!(" the {kind}"), 1)
                }
                Action::Delete { .. } | Action::DeleteIfEmpty(_) => {
                    format!("delete {}", counted(group.len(), "resource"))
                }
                action if action.resource().is_some() => {
                    format!("create or update {}", counted(group.len(), "resource"))
                }
                action @ (Action::Join(_) | Action::Restart { .. } | Action::RestartAround { .. }) if in_turn => {
                    format!("{}, one at a time", action.sentence(&targets))
                }
                action => action.sentence(&targets),
            } + &files(&group),
        )
    });
    Body::Numbered(lines.collect())
}

/// The names of the node files that these steps change.
fn files(steps: &[&Step]) -> String {
    let paths = steps.iter().flat_map(|step| match &step.action {
        Action::Push { files, .. } | Action::Restart { files, .. } | Action::Withdraw { files, .. } => files.as_slice(),
        _ => &[],
    });
    let names = paths.filter_map(|file| file.path.rsplit('/').next()).unique().join(", ");
    if names.is_empty() { names } else { format!(" ({names})") }
}

fn cost(blueprint: &Blueprint) -> Section {
    let items = cost::items(blueprint);
    let amount = |money: Option<cost::Money>| money.map_or("unknown".to_owned(), |money| money.to_string());
    let mut rows = items
        .iter()
        .map(|item| [item.quantity.to_string(), item.name.clone(), amount(item.monthly), String::new()])
        .collect_vec();
    let (total, unknown) = (cost::total(&items), items.iter().filter(|item| item.monthly.is_none()).count());
    let label = match unknown {
        1.. if total.is_some() => format!("total, without {}", counted(unknown, "unknown item")),
        _ => "total".to_owned(),
    };
    let prices = blueprint.profile.prices.as_ref();
    let currency = prices.filter(|_| total.is_some()).map(|prices| prices.currency.clone()).unwrap_or_default();
    rows.push([String::new(), label, amount(total), currency]);
    let title = match prices {
        Some(prices) => format!("Monthly cost (list prices of {}, without tax)", prices.date),
        None => "Monthly cost (the provider has no prices)".to_owned(),
    };
    Section::new(title, Body::table([("Quantity", Right), ("Item", Left), ("Monthly", Right), ("", Left)], rows))
}

fn warnings(warnings: &[Problem]) -> Section {
    Section::new("Warnings", Body::Warnings(warnings.to_vec()))
}

fn summary(plan: &Plan) -> String {
    let steps = &plan.steps;
    if steps.is_empty() {
        return "Nothing to do.".to_owned();
    }
    let count = |verb| steps.iter().filter(|step| step.action.verb() == verb).count();
    let nodes = steps.iter().filter_map(|step| step.action.node()).unique().count();
    let nodes = if nodes == 0 { String::new() } else { format!("; {} to configure", counted(nodes, "node")) };
    let digest = plan.blueprint.account.iter().map(|_| format!(" Its digest is {}.", plan.digest())).join("");
    format!(
        "Plan: {} to create, {} to change, {} to delete{nodes}.{digest}",
        count("create"),
        count("update"),
        count("delete")
    )
}
