//! A script, run as root over an open channel.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use rke2w_core::node::NodeError;
use rke2w_core::secret::mask;
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf};

/// sudo logs its command line, so the script is sent on standard input. A NUL separates the script from its input.
const LOADER: &str = r#"export LC_ALL=C; IFS= read -rd "" script && eval "$script""#;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The limit on a script's output. Listing a thousand nodes takes less than 100 KiB.
pub const LARGEST_OUTPUT: usize = 4 << 20;

/// How many of the last lines of a failed script's stderr an error quotes.
const QUOTED_LINES: usize = 20;

/// The exit statuses of a machine that is shutting down: `EX_TEMPFAIL` from a script that notices, SIGHUP and SIGTERM.
const INTERRUPTED: [u32; 3] = [75, 129, 143];

/// A script with its arguments and input. The input may hold secrets, so this type has no `Debug`.
pub struct Command {
    /// What the command does, worded to follow "could not" in an error.
    action: &'static str,
    script: String,
    arguments: Vec<String>,
    input: Vec<u8>,
    timeout: Duration,
    largest_output: usize,
    is_root: bool,
}

#[derive(Default)]
struct Outcome {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<u32>,
}

impl Command {
    pub fn new(action: &'static str, script: &str) -> Self {
        Self {
            action,
            script: script.to_owned(),
            arguments: Vec::new(),
            input: Vec::new(),
            timeout: TIMEOUT,
            largest_output: LARGEST_OUTPUT,
            is_root: true,
        }
    }

    /// Adds an argument. It must not be a secret, as every user of the node can read a command line.
    pub fn argument(mut self, argument: impl Display) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    pub fn arguments(self, arguments: impl IntoIterator<Item = impl Display>) -> Self {
        arguments.into_iter().fold(self, Self::argument)
    }

    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn largest_output(self, largest_output: usize) -> Self {
        Self { largest_output, ..self }
    }

    /// Runs the script without sudo, which drops the variables that sshd sets.
    pub fn without_sudo(self) -> Self {
        Self { is_root: false, ..self }
    }

    pub fn failure(&self, output: &str) -> NodeError {
        let output = mask(output);
        let lines: Vec<_> = output.trim_end().lines().collect();
        NodeError::Failed { action: self.action, output: lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n") }
    }

    /// Runs the script and returns its standard output. Errors never quote that output, as it may be a secret.
    pub async fn run(&self, channel: Channel<Msg>, address: SocketAddr) -> Result<String, NodeError> {
        let words = ["sudo", "-n"].into_iter().filter(|_| self.is_root).chain(["bash", "-c", LOADER, "rke2w"]);
        let line = shlex::try_join(words.chain(self.arguments.iter().map(String::as_str)))
            .map_err(|error| self.failure(&error.to_string()))?;
        tracing::debug!("SSH {address}: {}", self.action);
        let (mut reader, writer) = channel.split();
        let send = async {
            writer.exec(true, line).await?;
            writer.data_bytes([self.script.as_bytes(), b"\0", &self.input].concat()).await?;
            writer.eof().await
        };
        // A script that fails early stops reading its input, so its exit status counts even if sending has not
        // finished.
        let exchange = async {
            tokio::select! {
                outcome = self.collect(&mut reader) => outcome,
                never = async { let _ = send.await; std::future::pending().await } => never,
            }
        };
        let unreachable = |what: &str| NodeError::Unreachable(format!("could not {}: {address} {what}", self.action));
        let outcome = tokio::time::timeout(self.timeout, exchange)
            .await
            .map_err(|_| unreachable(&format!("did not finish within {} s", self.timeout.as_secs())))??;

        match outcome.status {
            Some(0) => Ok(String::from_utf8_lossy(&outcome.stdout).into_owned()),
            None => Err(unreachable("broke off")),
            Some(status) if INTERRUPTED.contains(&status) => Err(unreachable("seems to be shutting down")),
            Some(status) if outcome.stderr.is_empty() => Err(self.failure(&format!("exit status {status}"))),
            Some(_) => Err(self.failure(&String::from_utf8_lossy(&outcome.stderr))),
        }
    }

    async fn collect(&self, reader: &mut ChannelReadHalf) -> Result<Outcome, NodeError> {
        let mut outcome = Outcome::default();
        while let Some(message) = reader.wait().await {
            match message {
                ChannelMsg::Data { data } => outcome.stdout.extend_from_slice(&data),
                ChannelMsg::ExtendedData { data, .. } => outcome.stderr.extend_from_slice(&data),
                ChannelMsg::ExitStatus { exit_status } => outcome.status = Some(exit_status),
                ChannelMsg::Failure => return Err(self.failure("sshd refused to run a command")),
                ChannelMsg::Close => break,
                _ => {}
            }
            if outcome.stdout.len() + outcome.stderr.len() > self.largest_output {
                return Err(self.failure(&format!("the node printed more than {} MiB", self.largest_output >> 20)));
            }
        }
        Ok(outcome)
    }
}
