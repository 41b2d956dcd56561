//! Handles Ctrl-C and SIGTERM for a command that changes a cluster. The first signal makes the command return, which
//! releases the lock. The second exits the process at once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::MultiProgress;
use rke2w_core::problem::{Findings, Problem};
use rke2w_runtime::interrupted;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, oneshot};

use crate::terminal;

// These are statics because a signal goes to the whole process.
static SIGNAL: SetOnce<()> = SetOnce::const_new();
static SCREEN_OF_RUNNING_STEPS: Mutex<Option<MultiProgress>> = Mutex::new(None);

pub fn has_come() -> bool {
    SIGNAL.initialized()
}

pub async fn first_signal() {
    SIGNAL.wait().await;
}

/// While this guard exists, the first signal stops the running steps at their next wait, and lets a request
/// that changes the cloud end.
pub struct GracefulStop(());

impl GracefulStop {
    /// `screen` is where the running steps show their progress.
    pub fn over(screen: MultiProgress) -> Self {
        *running_steps() = Some(screen);
        Self(())
    }
}

impl Drop for GracefulStop {
    fn drop(&mut self) {
        *running_steps() = None;
    }
}

pub fn screen_of_running_steps() -> Option<MultiProgress> {
    running_steps().clone()
}

fn running_steps() -> MutexGuard<'static, Option<MultiProgress>> {
    SCREEN_OF_RUNNING_STEPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a command. The first signal cancels it, unless steps are running: see [`GracefulStop`].
pub async fn until_signal<T>(command: impl Future<Output = Result<T, Findings>>) -> Result<T, Findings> {
    let listen = |kind| signal(kind).map_err(|error| Problem::new(error).during("cannot listen for signals"));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (abandon, abandoned) = oneshot::channel();
    // The listener has its own task, as the command may block this thread.
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        _ = SIGNAL.set(());
        match screen_of_running_steps() {
            Some(_) => terminal::tell("\nStopping in a few seconds. Ctrl-C again exits at once.\n"),
            None => _ = abandon.send(()),
        }
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        terminal::tell("\nStopped in the middle. Run the same command again to finish.\n");
        std::process::exit(1);
    });
    tokio::select! {
        biased;
        Ok(()) = abandoned => Err(interrupted().into()),
        result = command => result,
    }
}
