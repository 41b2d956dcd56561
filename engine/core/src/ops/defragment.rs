//! `rke2w etcd defrag`: releases the free space in etcd's database. A member serves no requests meanwhile, so the
//! others must be healthy.

use itertools::Itertools;

use crate::node::{Member, NodeName, Script};

/// Defragments the server's etcd member, and clears the alarm of a full database.
pub const SCRIPT: Script = Script {
    name: "defragment",
    action: "defragment etcd",
    sentence: "defragment etcd on {}",
    commits_operation: false,
};

/// The servers in the order in which to defragment them, or the reason to defragment none. The leader goes last, as its
/// pause may cause an election.
pub fn order(members: &[Member], healthy: &[&NodeName]) -> Result<Vec<NodeName>, String> {
    match members.iter().find(|member| member.is_learner || !healthy.contains(&&member.node)) {
        Some(Member { is_learner: true, .. }) => Err("a server is still joining etcd".to_owned()),
        Some(Member { node, .. }) => Err(format!("the etcd member on {node} is not healthy")),
        None => Ok(members.iter().sorted_by_key(|it| (it.is_leader, &it.node)).map(|it| it.node.clone()).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_goes_last_and_only_if_all_are_healthy() {
        let [a, b, c] = &["a", "b", "c"].map(NodeName::from);
        let mut members = [a, b, c].map(|node| Member { node: node.clone(), is_learner: false, is_leader: node == a });
        assert_eq!(order(&members, &[a, b, c]).unwrap(), ["b", "c", "a"]);
        assert_eq!(order(&members, &[a, c]).unwrap_err(), "the etcd member on b is not healthy");
        members[2].is_learner = true;
        assert_eq!(order(&members, &[a, b, c]).unwrap_err(), "a server is still joining etcd");
    }
}
