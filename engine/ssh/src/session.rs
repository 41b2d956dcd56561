//! The user's own shell or command on a node, for `rke2w ssh`. Bytes pass unchanged, and there is no timeout.

use std::io::{self, Write};
use std::net::SocketAddr;

use rke2w_core::node::{NodeError, Target};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::sync::mpsc::Receiver;

use crate::Ssh;
use crate::connection::Connection;

pub struct Session {
    channel: Channel<Msg>,
    address: SocketAddr,
    _connection: Connection,
}

/// What to run.
pub struct Program {
    /// The command for the user's shell on the node. `None` starts a login shell.
    pub command: Option<String>,
    pub terminal: Option<Terminal>,
}

pub struct Terminal {
    /// The terminal's type, as in `TERM`.
    pub kind: String,
    pub size: Size,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

pub enum Input {
    Bytes(Vec<u8>),
    Resize(Size),
    End,
}

impl Ssh {
    pub async fn open_session(&self, node: &Target) -> Result<Session, NodeError> {
        let connection = self.pool.connect_apart(node).await?;
        Ok(Session { channel: connection.open_session().await?, address: node.address, _connection: connection })
    }
}

impl Session {
    /// Returns the exit status, as a shell would give it.
    pub async fn run(
        self,
        program: Program,
        input: Receiver<Input>,
        stdout: impl Write,
        stderr: impl Write,
    ) -> Result<u8, NodeError> {
        let (reader, writer) = self.channel.split();
        // A program need not read its input, so its exit ends the session even if sending has not finished.
        let status = tokio::select! {
            status = receive(reader, stdout, stderr) => status?,
            never = async { let _ = send(&writer, program, input).await; std::future::pending().await } => never,
        };
        status.ok_or_else(|| NodeError::Unreachable(format!("the connection to {} broke off", self.address)))
    }
}

async fn send(
    writer: &ChannelWriteHalf<Msg>,
    program: Program,
    mut input: Receiver<Input>,
) -> Result<(), russh::Error> {
    if let Some(Terminal { kind, size }) = &program.terminal {
        writer.request_pty(true, kind, size.columns.into(), size.rows.into(), 0, 0, &[]).await?;
    }
    match program.command {
        Some(command) => writer.exec(true, command).await?,
        None => writer.request_shell(true).await?,
    }
    while let Some(input) = input.recv().await {
        match input {
            Input::Bytes(bytes) => writer.data_bytes(bytes).await?,
            Input::Resize(size) => writer.window_change(size.columns.into(), size.rows.into(), 0, 0).await?,
            Input::End => writer.eof().await?,
        }
    }
    Ok(())
}

async fn receive(
    mut reader: ChannelReadHalf,
    mut stdout: impl Write,
    mut stderr: impl Write,
) -> Result<Option<u8>, NodeError> {
    let mut status = None;
    while let Some(message) = reader.wait().await {
        let (stream, data): (&mut dyn Write, _) = match message {
            ChannelMsg::Data { data } => (&mut stdout, data),
            ChannelMsg::ExtendedData { data, .. } => (&mut stderr, data),
            ChannelMsg::ExitStatus { exit_status } => {
                status = Some(exit_status.try_into().unwrap_or(u8::MAX));
                continue;
            }
            ChannelMsg::ExitSignal { signal_name, .. } => {
                status = Some(killed_by(&signal_name));
                continue;
            }
            ChannelMsg::Failure => {
                let output = "sshd refused the terminal or the command".to_owned();
                return Err(NodeError::Failed { action: "start the session", output });
            }
            ChannelMsg::Close => break,
            _ => continue,
        };
        match stream.write_all(&data).and_then(|()| stream.flush()) {
            Ok(()) => {}
            // A reader that closes the pipe early, such as `head`, ends the program as it would end a local one.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Some(killed_by(&Sig::PIPE))),
            Err(error) => return Err(NodeError::Failed { action: "write the output", output: error.to_string() }),
        }
    }
    Ok(status)
}

/// The exit status that a shell gives for a signal: 128 plus the signal's number on Linux.
fn killed_by(signal: &Sig) -> u8 {
    128 + match signal {
        Sig::HUP => 1,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::ILL => 4,
        Sig::ABRT => 6,
        Sig::FPE => 8,
        Sig::KILL => 9,
        Sig::USR1 => 10,
        Sig::SEGV => 11,
        Sig::PIPE => 13,
        Sig::ALRM => 14,
        Sig::TERM => 15,
        Sig::Custom(_) => 127,
    }
}
