//! `--allow-from`: SSH from addresses that `cluster.yaml` does not name, for one run. The rules are in the cloud alone,
//! so any later plan removes those that a killed run has left.

use ipnet::IpNet;

use crate::blueprint::{SshRoute, keys};
use crate::cloud::{Key, PortRange, Role, Rule, Source, Traffic};
use crate::problem::Problem;
use crate::render::SSH_PORT;
use crate::spec::{Cluster, Peer};

const SSH: Traffic = Traffic::Tcp(PortRange { first: SSH_PORT, last: SSH_PORT });

/// The rule sets that filter the SSH route.
pub fn rule_sets(ssh_route: &SshRoute, has_security_groups: bool) -> Result<Vec<Key>, Problem> {
    let refuse = |reason| Err(Problem::new(format!("--allow-from can have no effect: {reason}")));
    let firewalls = match ssh_route {
        SshRoute::UsersBastion(_) => {
            refuse("SSH goes through your own bastion").map_err(|it| it.hint("have the bastion admit this computer"))?
        }
        _ if !has_security_groups => {
            refuse("the cluster has no security groups, and its hosts learn of a rule only over SSH")
                .map_err(|it| it.hint("run from an address in `access.ssh`"))?
        }
        SshRoute::Bastion { .. } => vec![keys::bastion_firewall()],
        SshRoute::Direct => Role::ALL.map(keys::firewall).into(),
        SshRoute::ExposedServers | SshRoute::Moving(_) => vec![keys::firewall(Role::Server)],
    };
    Ok(firewalls.iter().map(keys::rule_set).collect())
}

/// Whether a cluster's settings have the rule for a range too.
pub fn is_written(cluster: &Cluster, range: &IpNet) -> bool {
    let mut own = cluster.access.rules.iter().filter(|rule| rule.traffic == SSH);
    cluster.access.ssh.contains(range) || own.any(|rule| rule.from.contains(&Peer::Range(*range)))
}

/// The rule for each of `ranges`.
pub fn rules<Link>(ranges: &[IpNet]) -> Vec<Rule<Link>> {
    ranges.iter().map(|range| Rule { traffic: SSH, source: Source::Cidr(*range) }).collect()
}
