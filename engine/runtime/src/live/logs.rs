//! The logs of a node.

use rke2w_core::node::{Log, NodeError, Preparation};
use rke2w_core::problem::Problem;

use super::{Host, LiveCluster};
use crate::Engine;
use crate::live::nodes;

/// The end of a log.
pub struct Excerpt {
    /// Such as `rke2-server`.
    pub source: String,
    pub lines: String,
    /// Why the node itself gave no log, if the lines are from its console.
    pub failure: Option<Problem>,
}

/// Reads RKE2's journal, or the preparation's log until the preparation is over. For a node that does not answer, it
/// reads the machine's console from the cloud.
pub async fn read(
    engine: &Engine,
    live: &LiveCluster,
    host: &Host,
    lines: u16,
    preparation: bool,
) -> Result<Excerpt, Problem> {
    let inspected = nodes::inspect(engine, live, |other| other.name == host.name).await?;
    let read = async {
        let facts = inspected.facts.get(&host.name).cloned().transpose()?;
        let (source, log) = match preparation || facts.is_some_and(|it| it.preparation != Preparation::Done) {
            true => ("preparation".to_owned(), Log::MoreOfPreparation { lines }),
            false => (format!("rke2-{}", host.role), Log::MoreOfRke2 { role: host.role, lines }),
        };
        let lines = inspected.nodes.read_log(&inspected.target(&host.name)?, log).await?;
        Ok::<_, NodeError>(Excerpt { source, lines, failure: None })
    };
    let failure = match read.await {
        Ok(excerpt) => return Ok(excerpt),
        Err(error) => Problem::from(error).during(&host.name),
    };
    let Ok(Some(console)) = engine.cloud.read_console(&host.machine).await else { return Err(failure) };
    let passed_over = console.lines().count().saturating_sub(lines.into());
    let lines = console.lines().skip(passed_over).map(|line| format!("{line}\n")).collect();
    Ok(Excerpt { source: "console".to_owned(), lines, failure: Some(failure) })
}
