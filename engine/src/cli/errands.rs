//! `rke2w replace`, `reboot`, `rotate` and `restore`: plans for what the file cannot say.

use super::apply::{Approval, pursue};
use super::files::Computer;
use super::flags::Consent;
use super::project::Project;
use super::{Common, terminal, view};
use crate::apply::snapshots::Listing;
use crate::apply::{Errand, Operator, Rotation, TakenSnapshot};
use crate::problem::{Findings, Problem, nearest};
use crate::state::SnapshotChoice;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a node a new machine, with the same safe steps as for a new image
    Replace {
        /// The node's name, with or without the cluster's in front
        node: String,
        #[command(flatten)]
        options: Options,
    },
    /// Drain and reboot a node, or all of them in turn
    Reboot {
        /// The node, such as server-1 [default: all]
        node: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Give the cluster a new secret, with no node replaced
    Rotate {
        secret: Rotation,
        #[command(flatten)]
        options: Options,
    },
    /// Take the cluster back to a snapshot, or bring it back from lost quorum
    Restore {
        /// A name that `rke2w snapshot list` shows
        #[arg(required_unless_present = "quorum")]
        snapshot: Option<String>,
        /// Go on from the data of a server that is left, with no snapshot
        #[arg(long, conflicts_with = "snapshot")]
        quorum: bool,
        /// The server to start from [default: one that has the data]
        #[arg(long, value_name = "NODE")]
        on: Option<String>,
        /// Go on even if today's data cannot first be saved as a snapshot
        #[arg(long)]
        accept_no_undo: bool,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(command: &Command, common: &Common) -> Result<(), Findings> {
    let (Command::Replace { options, .. }
    | Command::Reboot { options, .. }
    | Command::Rotate { options, .. }
    | Command::Restore { options, .. }) = command;
    let project = Project::load(&common.source)?;
    let (mut operator, _lock) = project.lock_with_secrets(options.consent.intent()).await?;

    let approval = Approval::asking_unless(options.yes);
    let work = async |operator: &mut Operator| {
        let (errand, outcome) = errand(command, operator).await?;
        Ok((pursue(&project, operator, errand, &approval, common, |_| {}).await?.0, outcome))
    };
    let (plan, outcome) = operator.with_visitors(work).await?;
    Ok(match common.json {
        true => terminal::print_json(&view::json::plan(&plan)),
        false => terminal::print(&format!("\n{outcome}.\n")),
    }?)
}

/// What a command asks for, and the words for its success.
async fn errand(command: &Command, operator: &mut Operator) -> Result<(Errand, String), Findings> {
    Ok(match command {
        Command::Replace { node, .. } => {
            let node = operator.node_named(node)?;
            operator.intent.replace = Some(node.clone());
            (Errand::Apply, format!("{node} is replaced"))
        }
        Command::Reboot { node, .. } => (
            Errand::Reboot(node.as_ref().map(|node| operator.node_named(node)).transpose()?),
            "The reboot is done".into(),
        ),
        Command::Rotate { secret, .. } => (Errand::Rotate(*secret), "The rotation is done".into()),
        Command::Restore { snapshot, on, accept_no_undo, .. } => {
            operator.intent.accepts_no_undo = *accept_no_undo;
            let on = on.as_ref().map(|node| operator.node_named(node)).transpose()?;
            let snapshot = match snapshot {
                Some(name) => Some(find_snapshot(operator, name).await?),
                None => None,
            };
            (Errand::Restore { snapshot, on }, "The cluster is restored".into())
        }
    })
}

async fn find_snapshot(operator: &mut Operator, name: &str) -> Result<TakenSnapshot, Findings> {
    operator.secrets.add_bucket_keys(&operator.cluster, &Computer);
    let Listing { snapshots: all, bucket_failure, silent_servers, .. } =
        operator.look_for_snapshots(&operator.look_up().await?).await?;
    let Some(found) = all.iter().find(|snapshot| snapshot.name == name) else {
        if let Some(failure) = bucket_failure {
            return Err(failure.into());
        }
        let guess = nearest(name, all.iter().map(|it| it.name.as_str())).map(|it| format!("did you mean `{it}`? "));
        let problem = Problem::new(format!("neither the bucket nor a server that answers has a snapshot `{name}`"));
        let way = match silent_servers.as_slice() {
            [] => "`rke2w snapshot list` shows them".to_owned(),
            silent => format!("it may be on {}: `rke2w apply` regains access to those that run", silent.join(" or ")),
        };
        return Err(problem.hint(guess.unwrap_or_default() + &way).into());
    };
    // Without the key that can read, the restore would fail only once the servers are stopped.
    for key in operator.cluster.snapshots.restore_key.iter().filter(|_| found.in_bucket) {
        key.id.read(&Computer).and(key.secret.read(&Computer))?;
    }
    let choice = SnapshotChoice { name: name.to_owned(), in_bucket: found.in_bucket };
    Ok(TakenSnapshot { choice, taken: found.taken, on_servers: found.on_servers.clone() })
}
