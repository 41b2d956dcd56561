//! Certificates that are about to expire, and a kubeconfig that another certificate authority has signed.

use crate::plan::{CERTIFICATE_NOTICE, Observation, PlanContext};
use crate::problem::{Findings, Problem};
use crate::state::State;

pub(crate) fn warn_of_expiry(seen: &Observation, findings: &mut Findings) {
    let facts = seen.nodes.iter().filter_map(|(name, facts)| Some((name, facts.as_ref().ok()?)));
    let ends = facts.filter_map(|(name, facts)| Some((facts.certificates_expire?, facts.now, name)));
    if let Some((end, now, name)) = ends.min().filter(|(end, now, _)| end.duration_since(*now) < CERTIFICATE_NOTICE) {
        let verb = if end < now { "expired" } else { "expire" };
        let problem = Problem::new(format!("the certificates of {name} {verb} on {}", end.strftime("%F")));
        findings.warn(problem.hint("run `rke2w rotate certificates`"));
    }
}

/// Refuses a kubeconfig of another certificate authority. It is a sign that the state of its cluster was left behind,
/// and the kubeconfig may be the last access to that cluster.
pub(crate) fn refuse_foreign_kubeconfig(context: &PlanContext, findings: &mut Findings) {
    if let Some(kubeconfig) =
        context.seen.kubeconfig.as_ref().filter(|it| Some(&it.ca) != context.state.and_then(State::ca))
    {
        let file = format!("{}.rke2.yaml", context.blueprint.cluster.name);
        let problem =
            Problem::new(format!("{file} is for a cluster at {} that the state does not know", kubeconfig.server));
        findings.error(
            problem
                .hint("bring back that cluster's state with `rke2w recover` or, to build another, move the file away"),
        );
    }
}
