//! A listing that lacks a resource does not always prove that it is gone: its storage may be down, or the login may not
//! see it. A deletion is safe to repeat, and fails in both cases.

use rke2w_core::blueprint::keys;
use rke2w_core::cloud::{Delegation, Detail, Inventory, Kind, Resource, Spec, Status};
use rke2w_core::ops::destroy::Destroy;
use rke2w_core::problem::Problem;
use rke2w_core::state::State;

use crate::Engine;
use crate::progress::StepProgress;
use crate::resources::Resources;

/// The volumes and the credential that the state knows of, and that the cloud does not list.
pub(super) fn resources(engine: &Engine, state: &State, listed: &Inventory) -> Vec<Resource> {
    let login = engine.cloud.identity();
    let holder = state.credential.as_ref().and_then(|stored| stored.issued_to.as_ref());
    let holder = holder.filter(|holder| holder.user_id == login.user_id && login.delegation == Delegation::Create);
    let credential =
        holder.map(|holder| (keys::credential(Some(state)).name, holder.resource.clone(), Spec::Credential));
    let volumes = state.teardown.volumes.clone().into_iter().map(|(name, (id, spec))| (name, id, Spec::Volume(spec)));
    let known = volumes.chain(credential);
    let known = known.map(|(name, id, spec)| Resource { id, name, spec, status: Status::Ready, detail: Detail::None });
    known.filter(|resource| listed.get(&resource.key()).is_none()).collect()
}

pub(super) async fn prove_gone(
    engine: &Engine,
    request: &Destroy,
    state: &State,
    unlisted: &[Resource],
) -> Result<(), Problem> {
    let resources = Resources::new(&*engine.cloud, state.owner.clone(), engine.cluster.timeouts.cloud);
    for resource in unlisted {
        let is_credential = resource.spec.kind() == Kind::Credential;
        match resources.delete(resource, StepProgress::SILENT).await {
            Err(_) if is_credential && request.leaves_credentials => {}
            Err(problem) => {
                let way = if is_credential { ", or with --keep-credentials to leave it valid" } else { "" };
                let problem = problem.during(format!("the {} may still exist", resource.key()));
                return Err(problem.hint(format!("fix that, and run `rke2w destroy` again{way}")));
            }
            Ok(()) => {}
        }
    }
    Ok(())
}
