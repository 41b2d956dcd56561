//! `rke2w plugin test`

use std::process::ExitCode;

use rke2w_core::problem::{Findings, Problem};
use rke2w_host::{LoginOptions, Provider};
use rke2w_runtime::conformance::{self, Check, Choices, Trial};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::{Common, online, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or a provider's name
    #[arg(value_name = "PLUGIN")]
    reference: String,
    /// The cloud's region [default: from the provider, or with --live from the login]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Also log in, and create, change and delete each kind of resource. The cloud may bill for them
    #[arg(long)]
    live: bool,
    /// Go ahead without asking
    #[arg(short, long, requires = "live")]
    yes: bool,
    /// The flavor of the test machines [default: the smallest in the project]
    #[arg(long, value_name = "NAME", requires = "live")]
    flavor: Option<String>,
    /// The image of the test machines [default: the provider's default image]
    #[arg(long, value_name = "NAME", requires = "live")]
    image: Option<String>,
    /// The network of the test machines, on a cloud that creates no networks and assigns no addresses
    #[arg(long, value_name = "NAME", requires = "live")]
    network: Option<String>,
    /// Another host that the driver may reach; can be repeated
    #[arg(long, value_name = "HOST", requires = "live")]
    allow_host: Vec<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<ExitCode, Findings> {
    let provider = common.source.plugins()?.load_to_test(&args.reference)?;
    let mut checks = Vec::new();
    let mut report = |check: Check| {
        // A failure to print must not stop a run that still has resources to delete.
        _ = terminal::show(&view::conformance::line(&check), common.json);
        checks.push(check);
    };
    let offline = conformance::offline(&provider, args.region.as_deref())?;
    let is_sound = !offline.iter().any(Check::has_failed);
    offline.into_iter().for_each(&mut report);
    match args.live {
        true if is_sound => online(live(&provider, args, common, &mut report))?,
        true => report(Check::skipped("the live checks", "an offline one failed")),
        false => {}
    }
    match common.json {
        true => terminal::print_json(&view::conformance::json(&checks)),
        false => terminal::print(&view::conformance::summary(&checks)),
    }?;
    Ok(if checks.iter().any(Check::has_failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn live(
    provider: &Provider,
    args: &Args,
    common: &Common,
    report: &mut dyn FnMut(Check),
) -> Result<(), Findings> {
    let (region, allow_hosts) = (args.region.clone(), args.allow_host.clone());
    let cloud = provider.connect(LoginOptions { region, allow_hosts, ..common.source.login_options() }).await?;
    let choices = Choices { flavor: args.flavor.clone(), image: args.image.clone(), network: args.network.clone() };
    let trial = Trial::prepare(provider, &cloud, choices).await?;
    terminal::show(&view::conformance::notice(&trial), common.json)?;
    if !args.yes {
        terminal::confirm("Create and delete these?")?;
    }
    let stop = stop_on_signal(trial.owner().cluster_id.clone())?;
    trial.run(stop, report).await;
    Ok(())
}

/// The first signal asks the live test to delete its resources and end. The second exits at once.
fn stop_on_signal(cluster_id: String) -> Result<watch::Receiver<bool>, Problem> {
    let listen = |kind| signal(kind).map_err(|error| Problem::new(error).during("cannot listen for signals"));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (stop, stopped) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.send_replace(true) {
                terminal::tell(&format!(
                    "\nGiven up. Delete what is marked with {cluster_id} in the cloud's console.\n"
                ));
                std::process::exit(1);
            }
            terminal::tell("\nInterrupted. Deleting what was made; Ctrl-C again leaves it there.\n");
        }
    });
    Ok(stopped)
}
