//! Creates that are asked for at the same moment go to the cloud as one request.

use std::cell::RefCell;
use std::time::Duration;

use rke2w_core::cloud::{Cloud, CloudError, ErrorKind, Kind, Owner, Resource, Spec};
use tokio::sync::oneshot;
use tokio::time::sleep;

/// The steps that one event has freed all start within this.
const GATHERING: Duration = Duration::from_millis(5);
/// A cloud takes its time for each, and shows none before the last. A longer request could land
/// after the looks that follow a lost reply.
const MOST_IN_A_REQUEST: usize = 10;

/// None sends a create on by itself.
type Outcome = Option<Result<Resource, CloudError>>;

/// A name, and what to make of it.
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
        // Nothing was made, and the refusal may be for any one of them.
        Err(_) => None,
    }
}
