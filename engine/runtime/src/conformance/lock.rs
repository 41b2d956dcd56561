//! The check of a cloud's lock.

use rke2w_core::cloud::{Cloud, Id, Locking, Owner};
use rke2w_core::problem::Problem;

use super::Check;
use super::expect::require;
use crate::retry::retry;

const NAME: &str = "a lock has one holder, and is free once released";
const HOLDERS: [&str; 2] = ["the first run of a trial", "the second run of a trial"];

/// Checks the cloud's lock. Returns None for a cloud that has none.
pub(super) async fn check(cloud: &dyn Cloud, owner: &Owner) -> Option<Check> {
    let (name, [first, second]) = (&format!("{}-{}", owner.cluster_name, owner.cluster_id), HOLDERS);
    let mut taken = Vec::<Id>::new();
    let mut take = async |holder: &str| {
        let locking = retry(async || cloud.take_lock(name, holder).await).await?;
        if let Locking::Taken(id) = &locking {
            taken.push(id.clone());
        }
        Ok::<_, Problem>(locking)
    };
    let holder = async || retry(async || cloud.read_lock(name).await).await;
    let release = async |id: &Id| retry(async || cloud.release_lock(id).await).await;

    let verdict = match take(first).await {
        Ok(Locking::Unsupported) => return None,
        Ok(Locking::Held { .. }) => Err(Problem::new("a lock of a new name is held")),
        Err(problem) => Err(problem),
        Ok(Locking::Taken(id)) => {
            async {
                require(take(first).await? == Locking::Taken(id.clone()), "its holder cannot take it twice")?;
                let held = Locking::Held { id: id.clone(), holder: first.to_owned() };
                require(take(second).await? == held, "a second caller is not told who has it")?;
                require(holder().await? == Some((id.clone(), first.to_owned())), "`read-lock` does not show it")?;
                release(&id).await?;
                require(holder().await?.is_none(), "`read-lock` shows it after its release")?;
                require(matches!(take(second).await?, Locking::Taken(_)), "it cannot be taken after its release")
            }
            .await
        }
    };
    let mut problems = Vec::from_iter(verdict.err());
    for id in &taken {
        problems.extend(release(id).await.err().map(|problem| problem.during("cannot release it")));
    }
    Some(Check::new(NAME, problems))
}
