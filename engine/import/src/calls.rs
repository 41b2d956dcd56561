//! Finds the modules of a Terraform root that make the cluster.

use std::rc::Rc;

use hcl::edit::expr::{Expression, TraversalOperator};
use itertools::Itertools;
use rke2w_core::problem::Problem;

use crate::Request;
use crate::input::{Context, Input};
use crate::terraform::{Block, Gap, Instance, Map, Root, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Zifeo,
    RemcheOpenStack,
    RemcheProxmox,
    Kubespray,
}

/// A cluster's module, and those that belong to it.
pub struct Calls<'a> {
    pub family: Family,
    pub main: Input<'a>,
    /// The module's major version, if the root pins one.
    pub major_version: Option<u32>,
    /// The calls of remche's agent module, each of which adds a pool.
    pub agents: Vec<Input<'a>>,
    /// The provider's block.
    pub login: Input<'a>,
}

#[derive(PartialEq)]
enum Kind {
    Cluster(Family),
    Agents,
    Other,
}

/// Recognises a module by its inputs, as a local path or a fork's URL need not name it.
fn kind(module: &Block) -> Kind {
    let has = |input: &str| module.attributes.contains_key(input);
    let source = literal(module, "source").to_lowercase();
    let may_be_ours = source.contains("rke2") || source.starts_with(['.', '/']) || source.contains("git");
    match () {
        () if !may_be_ours => Kind::Other,
        () if has("node_config") => Kind::Agents,
        () if has("server_ip_list") => Kind::Cluster(Family::RemcheProxmox),
        () if has("public_net_name") => Kind::Cluster(Family::RemcheOpenStack),
        () if has("servers") && (source.contains("zifeo") || has("floating_pool") || has("identity_endpoint")) => {
            Kind::Cluster(Family::Zifeo)
        }
        () => Kind::Other,
    }
}

pub fn has_cluster(root: &Root) -> bool {
    root.modules.values().any(|module| matches!(kind(module), Kind::Cluster(_)))
}

struct Candidate<'a> {
    /// The module's label with the key of its instance, as --module takes it.
    name: String,
    label: &'a str,
    family: Family,
    module: &'a Block,
    instance: Instance,
}

impl<'a> Calls<'a> {
    pub fn find(context: &'a Context<'a>, request: &Request) -> Result<Self, Problem> {
        let (evaluator, root) = (context.evaluator, context.evaluator.root);
        let mut candidates = Vec::new();
        for (label, module) in &root.modules {
            let Kind::Cluster(family) = kind(module) else { continue };
            let instances = evaluator.instances(module).map_err(|gap| {
                Problem::new(format!("cannot tell how often module.{label} is called: {gap}"))
                    .hint("give its variables with --var-file, or write its `count` or `for_each` out")
            })?;
            candidates.extend(instances.into_iter().map(|instance| Candidate {
                name: instance_name(label, &instance),
                label,
                family,
                module,
                instance,
            }));
        }
        if candidates.is_empty() {
            return Self::of_kubespray(context, request);
        }
        let is_alone = candidates.len() == 1;
        let Candidate { name, label, family, module, instance } = choose(candidates, request.module)?;

        // Instances of one module are told apart by their keys.
        let is_ours = |agent: &Instance| {
            let names_it = agent.inputs.get("node_config") == Some(&Value::Gap(Gap::Output(label.into())));
            is_alone || names_it && (instance.key.is_none() || instance.key == agent.key)
        };
        let takes_agents = family != Family::Zifeo;
        let mut agents = Vec::new();
        for (other, block) in root.modules.iter().filter(|(other, _)| *other != label) {
            match (kind(block) == Kind::Agents && takes_agents).then(|| evaluator.instances(block)) {
                None => {
                    context.note(format!("module.{other}"), "not imported: it is not part of this cluster's module")
                }
                Some(Err(gap)) => agents.push(context.input(format!("module.{other}"), Value::Gap(gap))),
                Some(Ok(instances)) => {
                    for agent in instances {
                        let path = format!("module.{}", instance_name(other, &agent));
                        match is_ours(&agent) {
                            true => agents.push(context.input(path, map(agent.inputs))),
                            false => context.note(path, "not imported: its `node_config` is not this cluster's"),
                        }
                    }
                }
            }
        }
        Ok(Self {
            family,
            main: context.input(format!("module.{name}"), map(instance.inputs)),
            major_version: major_version(module),
            agents,
            login: login(context, module, if family == Family::RemcheProxmox { "proxmox" } else { "openstack" }),
        })
    }

    fn of_kubespray(context: &'a Context<'a>, request: &Request) -> Result<Self, Problem> {
        let variables = context.evaluator.assignments();
        // Kubespray's scripts for other clouds have `machines` too, so the partition sizes identify Exoscale's.
        let has_partitions = |machine: &Value| machine.get(&"boot_disk".into())?.get(&"root_partition_size".into());
        let machines = variables.get("machines").and_then(|machines| machines.map().ok());
        if !machines.is_some_and(|machines| machines.values().any(|machine| has_partitions(machine).is_ok())) {
            return Err(Problem::new(format!(
                "`{}` has no Terraform module that `import` supports",
                request.path.display()
            ))
            .hint(
                "name the folder that calls zifeo/rke2/openstack, remche/rke2/openstack or remche/rke2/proxmox, \
                 or the .tfvars of Kubespray's Exoscale scripts",
            ));
        }
        let (main, login) = (context.input("var", map(variables)), context.input("provider", Value::Null));
        Ok(Self { family: Family::Kubespray, main, major_version: None, agents: Vec::new(), login })
    }
}

fn choose<'a>(candidates: Vec<Candidate<'a>>, wanted: Option<&str>) -> Result<Candidate<'a>, Problem> {
    let names = candidates.iter().map(|it| &it.name).join(", ");
    let wanted = wanted.map(|name| name.trim_start_matches("module."));
    let chosen = candidates.into_iter().filter(|it| wanted.is_none_or(|name| it.name == name || it.label == name));
    chosen.exactly_one().map_err(|mut others| {
        let problem = match others.next() {
            Some(_) => "the root makes several clusters, and a file describes one",
            None => "--module names none of the root's clusters",
        };
        Problem::new(problem).hint(format!("pass --module with one of: {names}"))
    })
}

fn instance_name(label: &str, instance: &Instance) -> String {
    instance.key.as_ref().map_or_else(|| label.to_owned(), |key| format!("{label}.{key}"))
}

fn map(entries: Map) -> Value {
    Value::Map(Rc::new(entries))
}

fn literal<'a>(block: &'a Block, attribute: &str) -> &'a str {
    block.attributes.get(attribute).and_then(Expression::as_str).unwrap_or_default()
}

/// Reads the major version from `version = "~> 5.1"` or `?ref=v5.1.0`. A lower bound alone, or a commit, pins none.
fn major_version(module: &Block) -> Option<u32> {
    let pin = literal(module, "source").split_once("ref=").map_or(literal(module, "version"), |(_, tag)| tag);
    let is_open = pin.trim_start().starts_with('>') && !pin.contains('<');
    let major: u8 = pin.trim_start_matches(['v', '~', '>', '=', ' ']).split(['.', ',']).next()?.parse().ok()?;
    (!is_open).then_some(major.into())
}

fn login<'a>(context: &'a Context<'a>, module: &Block, provider: &str) -> Input<'a> {
    let passed = module.attributes.get("providers").and_then(Expression::as_object).into_iter().flatten();
    let alias =
        passed.filter_map(|(_, value)| value.expr().as_traversal()).find_map(|it| match &**it.operators.first()? {
            TraversalOperator::GetAttr(alias) if it.expr.as_variable()?.as_str() == provider => Some(alias.as_str()),
            _ => None,
        });
    let name = [provider].into_iter().chain(alias).join(".");
    let block = context.evaluator.root.providers.get(&name);
    context.input(format!("provider.{name}"), block.map_or(Value::Null, |it| map(context.evaluator.attributes(it))))
}
