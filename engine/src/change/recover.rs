//! `rke2w recover`

use std::net::SocketAddr;

use itertools::Itertools;
use rke2w_core::node::PublicKey;
use rke2w_core::problem::{Findings, Problem};
use rke2w_runtime::recovery::{Origin, Recover, Recovery, TrustOnFirstUse};
use rke2w_ssh::SshAsUser;
use serde_json::json;

use crate::flags::AllowFrom;
use crate::project::Project;
use crate::{Common, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's ID. Without it, rke2w lists the clusters that have the name in cluster.yaml
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
    /// Where to read the recovery copy from [default: the bucket, or the servers if the bucket has none]
    #[arg(long)]
    from: Option<Source>,
    /// Trust the host key with this fingerprint without asking. Write it as `ssh-keygen -l` does: SHA256:…
    #[arg(long, value_name = "FINGERPRINT")]
    host_key: Vec<String>,
    /// Replace an existing state that is stale or damaged
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    allow_from: AllowFrom,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    /// The bucket of etcd snapshots. Needs the key that decrypts the state
    Bucket,
    /// The servers. Needs an SSH key that is in `ssh.authorized_keys`
    Servers,
}

pub async fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let project = Project::load_file_only(&common.source)?;
    let name = &project.cluster.name;
    let session = project.session(args.allow_from.options()).await?;
    let origin = args.from.map(|from| match from {
        Source::Bucket => Origin::Bucket,
        Source::Servers => Origin::Servers,
    });
    let request = Recover { cluster_id: args.cluster_id.clone(), origin, replaces_state: args.force };
    let trust = |address, key: &PublicKey| trust(address, key, &args.host_key);
    let first_use = TrustOnFirstUse { ssh: &SshAsUser::new(project.user_keys()), trust: &trust };
    let Recovery { origin, closed_snapshots, warnings } = session.recover(&request, &first_use).await?;

    terminal::warn(warnings.clone());
    let origin = if origin == Origin::Bucket { "bucket" } else { "servers" };
    let closed = closed_snapshots.iter().map(|snapshot| &snapshot.name).collect_vec();
    if common.json {
        let mut result = view::json::failure(&Findings { errors: Vec::new(), warnings });
        for (field, value) in
            [("cluster_id", json!(args.cluster_id)), ("from", json!(origin)), ("closed_snapshots", json!(closed))]
        {
            result[field] = value;
        }
        return Ok(terminal::print_json(&result)?);
    }
    let closed = match closed.iter().map(|name| format!("  {name}\n")).join("") {
        none if none.is_empty() => none,
        names => format!("These snapshots cannot be restored, as the token that encrypted them is lost:\n{names}"),
    };
    Ok(terminal::print(&format!(
        "The state of {name} is back, from the {origin}.\n{closed}\n\
         Next, run `rke2w apply`. If somebody else may have the old state, also `rke2w rotate` its secrets.\n"
    ))?)
}

fn trust(address: SocketAddr, key: &PublicKey, named: &[String]) -> Result<(), Problem> {
    let fingerprint = key.fingerprint();
    if named.iter().any(|it| it.split_whitespace().contains(&fingerprint.as_str())) {
        return Ok(());
    }
    let untrusted = || {
        Problem::new(format!("{address} shows the host key {fingerprint}, which you have not confirmed")).hint(
            "compare it with `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` at the machine's console, or with a \
             colleague's `.rke2w/*.known_hosts`, and pass it as --host-key",
        )
    };
    if !named.is_empty() {
        return Err(untrusted());
    }
    terminal::confirm(&format!(
        "{address} shows the host key {fingerprint}.\nIs that the host key of the cluster's machine?"
    ))
    .map_err(|_| untrusted())
}
