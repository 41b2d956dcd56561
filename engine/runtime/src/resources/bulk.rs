//! Sends the creates that steps ask for at the same moment to the cloud as one request.

use std::cell::RefCell;
use std::time::Duration;

use rke2w_core::cloud::{Cloud, CloudError, ErrorKind, Kind, Owner, Resource, Spec};
use tokio::sync::oneshot;
use tokio::time::sleep;

/// The steps that one finished step has unblocked all start within this time.
const GATHERING: Duration = Duration::from_millis(5);
/// A cloud takes time for each resource of a request, and lists none before the last is done. A larger request could
/// finish after the searches that follow a lost reply.
const MOST_IN_A_REQUEST: usize = 10;

/// The result of one create in a bulk request. With None, the caller sends its create separately.
type Outcome = Option<Result<Resource, CloudError>>;

/// The name and the spec of a resource to create.
type Wanted = (String, Spec);

#[derive(Default)]
pub(crate) struct Bulk {
    waiting: RefCell<Vec<(Wanted, oneshot::Sender<Outcome>)>>,
}

impl Bulk {
    pub fn takes(kind: Kind) -> bool {
        kind == Kind::Interface
    }

    /// One attempt, which fails as [`Cloud::create`] does.
    pub async fn create(
        &self,
        cloud: &dyn Cloud,
        owner: &Owner,
        name: &str,
        spec: &Spec,
    ) -> Result<Resource, CloudError> {
        if Self::takes(spec.kind()) {
            let (tell, outcome) = oneshot::channel();
            self.waiting.borrow_mut().push(((name.to_owned(), spec.clone()), tell));
            sleep(GATHERING).await;
            // Each caller sends a request while any create waits, whether or not its own is in it.
            self.send_next(cloud, owner).await;
            if let Ok(Some(result)) = outcome.await {
                return result;
            }
        }
        cloud.create(owner, name, spec).await
    }

    async fn send_next(&self, cloud: &dyn Cloud, owner: &Owner) {
        let count = self.waiting.borrow().len().min(MOST_IN_A_REQUEST);
        let (wanted, callers): (Vec<_>, Vec<_>) = self.waiting.borrow_mut().drain(..count).unzip();
        let answer = if count > 1 { Some(cloud.create_together(owner, &wanted).await) } else { None };
        for ((name, _), caller) in wanted.iter().zip(callers) {
            _ = caller.send(answer.as_ref().and_then(|answer| share_of(name, answer)));
        }
    }
}

fn share_of(name: &str, answer: &Result<Vec<Resource>, CloudError>) -> Outcome {
    let left_out = || CloudError::new(ErrorKind::OutcomeUnknown, "the cloud's answer leaves it out");
    match answer {
        Ok(made) => Some(made.iter().find(|resource| resource.name == name).cloned().ok_or_else(left_out)),
        Err(
            error @ CloudError { kind: ErrorKind::Throttled | ErrorKind::Transient | ErrorKind::OutcomeUnknown, .. },
        ) => Some(Err(error.clone())),
        // Nothing was created, and any one of the resources may be the cause, so each is tried separately.
        Err(_) => None,
    }
}
