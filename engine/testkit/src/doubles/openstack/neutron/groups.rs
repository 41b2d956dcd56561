//! Security groups and their rules.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Collection, Outcome, accept_changes, invalid, store};
use crate::doubles::openstack::World;
use crate::doubles::openstack::http::refuse;
use crate::json::{Fields, merged};

pub const GROUPS: Collection = Collection {
    singular: "security_group",
    title: "SecurityGroup",
    mutable: "name stateful",
    immutable: "",
    derived: "shared",
    create: create_group,
    update: accept_changes,
    release: release_group,
};

pub const RULES: Collection = Collection {
    singular: "security_group_rule",
    title: "SecurityGroupRule",
    mutable: "",
    immutable: "security_group_id direction ethertype protocol port_range_min port_range_max \
                remote_ip_prefix remote_group_id",
    derived: "",
    create: create_rule,
    update: accept_changes,
    release: |_, _| Ok(()),
};

/// The default group allows traffic from its own members.
pub fn add_default_group(world: &mut World, project: &str) {
    let group = add_group(world, project, &json!({ "name": "default", "description": "Default security group" }));
    add_open_rules(world, &group, "ingress", Some(group.id()));
}

pub fn rules_of(world: &World, group: &str) -> Vec<Value> {
    world.select("security_group_rules", "security_group_id", group)
}

fn create_group(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    if wanted["name"] == "default" {
        return refuse(409, "SecurityGroupDefaultAlreadyExists", "Default security group already exists.");
    }
    Ok(add_group(world, project, wanted))
}

fn add_group(world: &mut World, project: &str, wanted: &Value) -> Value {
    let group = merged(json!({ "name": "", "stateful": true, "shared": false }), wanted);
    let group = store(world, "security_groups", project, &group);
    add_open_rules(world, &group, "egress", None);
    group
}

fn add_open_rules(world: &mut World, group: &Value, direction: &str, remote: Option<&str>) {
    for ethertype in ["IPv4", "IPv6"] {
        let rule = json!({
            "security_group_id": group["id"], "direction": direction, "ethertype": ethertype,
            "remote_group_id": remote, "description": null,
        });
        create_rule(world, group.text("_project"), &rule).unwrap();
    }
}

fn release_group(world: &mut World, group: &Value) -> Outcome {
    if group["name"] == "default" {
        return refuse(
            409,
            "SecurityGroupCannotRemoveDefault",
            "Insufficient rights for removing default security group.",
        );
    }
    if world.rows("ports").iter().any(|port| port.list("security_groups").contains(&group["id"])) {
        return refuse(409, "SecurityGroupInUse", format!("Security Group {} in use.", group.id()));
    }
    world.remove("security_group_rules", "security_group_id", group.id());
    world.remove("security_group_rules", "remote_group_id", group.id());
    Ok(())
}

fn create_rule(world: &mut World, project: &str, wanted: &Value) -> Outcome<Value> {
    let group = GROUPS.get(world, project, wanted.text("security_group_id"))?;
    let defaults = json!({
        "ethertype": "IPv4", "protocol": null, "port_range_min": null, "port_range_max": null,
        "remote_ip_prefix": null, "remote_group_id": null, "remote_address_group_id": null,
    });
    let mut rule = merged(defaults, wanted);
    if !["ingress", "egress"].contains(&rule.text("direction")) {
        return invalid("direction is not in ['ingress', 'egress']");
    }
    check_remote(world, project, &rule)?;
    match (rule["port_range_min"].as_u64(), rule["port_range_max"].as_u64()) {
        (None, None) => {}
        _ if rule["protocol"].is_null() => {
            return refuse(
                400,
                "SecurityGroupProtocolRequiredWithPorts",
                "Must also specify protocol if port range is given.",
            );
        }
        (Some(1), Some(65_535)) => rule = merged(rule, &json!({ "port_range_min": null, "port_range_max": null })),
        (Some(first), Some(last)) if 0 < first && first <= last && last <= 65_535 => {}
        _ => return refuse(400, "SecurityGroupInvalidPortRange", "port_range_min must be <= port_range_max"),
    }
    if let Some(duplicate) = rules_of(world, group.id()).iter().find(|other| meaning(other) == meaning(&rule)) {
        let message = format!("Security group rule already exists. Rule id is {}.", duplicate.id());
        return refuse(409, "SecurityGroupRuleExists", message);
    }
    Ok(store(world, "security_group_rules", project, &rule))
}

fn check_remote(world: &World, project: &str, rule: &Value) -> Outcome {
    match (rule["remote_ip_prefix"].as_str(), rule["remote_group_id"].as_str()) {
        (Some(_), Some(_)) => refuse(400, "SecurityGroupMultipleRemoteEntites", "Only one remote may be provided."),
        (None, Some(group)) => GROUPS.get(world, project, group).map(drop),
        (None, None) => Ok(()),
        (Some(prefix), None) => match (prefix.parse(), rule.text("ethertype")) {
            (Ok(IpNet::V4(_)), "IPv4") | (Ok(IpNet::V6(_)), "IPv6") => Ok(()),
            (_, ethertype) => refuse(
                400,
                "SecurityGroupRuleParameterConflict",
                format!("Conflicting value ethertype {ethertype} for CIDR {prefix}"),
            ),
        },
    }
}

/// The fields that decide whether two rules are the same. A `/0` prefix is the same as no prefix.
fn meaning(rule: &Value) -> (Vec<&Value>, Option<&str>) {
    let keys = ["direction", "ethertype", "protocol", "port_range_min", "port_range_max", "remote_group_id"];
    (keys.map(|key| &rule[key]).into(), rule["remote_ip_prefix"].as_str().filter(|prefix| !prefix.ends_with("/0")))
}
