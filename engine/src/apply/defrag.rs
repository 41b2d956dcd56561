//! Giving etcd's free space back. A member answers nobody meanwhile, so the rest must be well.

use itertools::Itertools;

use super::Operator;
use super::progress::Note;
use super::reach::Live;
use super::visit::Visit;
use super::wait::{Setback, until};
use crate::node::{Member, Task};
use crate::problem::Problem;
use crate::state::generate_mark;

impl Operator {
    /// Returns the servers in the order that they were done in, and tells of each as it begins.
    pub async fn defragment(&self, live: &Live, begins: impl Fn(&str)) -> Result<Vec<String>, Problem> {
        let (visit, patience) = (self.visit_servers(live).await?, self.cluster.timeouts.ready);
        let refusal = |reason: &str| Problem::new(reason).during("nothing was defragmented").hint("see `rke2w status`");
        let working = visit.working_servers().map(|(name, _)| name).collect_vec();
        let first = working.first().ok_or_else(|| refusal("no server with a healthy etcd answers"))?;
        let members = visit.survey(first).await.map_err(|error| Problem::from(error).during(first))?.members;
        let members = members.ok_or_else(|| refusal("etcd does not list its members"))?;
        let order = order(&members, &working).map_err(|reason| refusal(&reason))?;

        let task = Task::Defragment(generate_mark("defrag")?);
        for server in &order {
            begins(server);
            visit.finish(server, &task, patience).await?;
            until(patience, Note::SILENT, async || all_healthy(&visit, &order).await).await?;
        }
        Ok(order)
    }
}

/// The leader goes last, as its pause may cause an election.
fn order(members: &[Member], working: &[&str]) -> Result<Vec<String>, String> {
    match members.iter().find(|member| member.is_learner || !working.contains(&member.node.as_str())) {
        Some(Member { is_learner: true, .. }) => Err("a server is still joining etcd".to_owned()),
        Some(Member { node, .. }) => Err(format!("the member on {node} is not healthy")),
        None => Ok(members.iter().sorted_by_key(|it| (it.is_leader, &it.node)).map(|it| it.node.clone()).collect()),
    }
}

async fn all_healthy(visit: &Visit<'_>, servers: &[String]) -> Result<(), Setback> {
    for server in servers {
        if !visit.inspect(server).await?.etcd_healthy {
            return Err(Setback::not_yet(format!("etcd on {server} is not healthy")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_goes_last_and_only_if_all_are_well() {
        let mut members =
            ["a", "b", "c"].map(|node| Member { node: node.into(), is_learner: false, is_leader: node == "a" });
        assert_eq!(order(&members, &["a", "b", "c"]).unwrap(), ["b", "c", "a"]);
        assert_eq!(order(&members, &["a", "c"]).unwrap_err(), "the member on b is not healthy");
        members[2].is_learner = true;
        assert_eq!(order(&members, &["a", "b", "c"]).unwrap_err(), "a server is still joining etcd");
    }
}
