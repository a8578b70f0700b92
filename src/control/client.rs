//! A command's side of the socket.

use std::cmp::Ordering;
use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::message::Request;
use super::wire::{self, Response};

const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

/// No updater gave its word on a request, though one may once it is started again.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error(
        "the updater is not running (nothing listens on {}); start it with: systemctl start bloom-blocklist, or bloom-blocklist run",
        .0.display()
    )]
    NotRunning(PathBuf),
    #[error("the updater does not answer; see its log")]
    Silent,
    #[error("the running updater is older than this command: restart it, so that it is upgraded")]
    Outdated,
    #[error("the updater hung up before it took the command; nothing was changed")]
    HungUp,
    #[error(
        "the updater stopped before it answered; any change was made whole or not at all, and check shows which"
    )]
    NoAnswer,
}

/// Sends a request, and gives its replies. A thread of their own reads them, so that a slow
/// consumer of the command's output keeps nothing waiting in the updater.
pub fn call<T: DeserializeOwned + Send + 'static>(
    socket: &Path,
    request: &Request,
) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let frame = wire::frame(request)?;
    let mut stream = connect(socket)?;
    wire::greet(&mut stream).context(Unreachable::HungUp)?;
    stream.write_all(&frame).context(Unreachable::HungUp)?;
    let (sender, replies) = mpsc::channel();
    std::thread::spawn(move || {
        if let Err(error) = forward_replies(stream, &sender) {
            let _ = sender.send(Err(error));
        }
    });
    Ok(replies.into_iter())
}

/// Sends a request that has one reply.
pub fn ask<T: DeserializeOwned + Send + 'static>(socket: &Path, request: &Request) -> Result<T> {
    call(socket, request)?
        .next()
        .context("the updater gave no answer")?
}

/// Connects, and makes sure that the updater speaks this version.
fn connect(socket: &Path) -> Result<UnixStream> {
    let mut stream = UnixStream::connect(socket).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "only root and the updater's user may use {}; try sudo",
            socket.display()
        ),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            Unreachable::NotRunning(socket.to_owned()).into()
        }
        _ => anyhow!("cannot connect to {}: {error}", socket.display()),
    })?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
    let version = wire::read_greeting(&mut stream).context(Unreachable::Silent)?;
    match version.cmp(&wire::VERSION) {
        Ordering::Less => bail!(Unreachable::Outdated),
        Ordering::Greater => {
            bail!("the running updater is newer than this command: upgrade the command")
        }
        // A large change takes as long as it takes.
        Ordering::Equal => stream.set_read_timeout(None)?,
    }
    Ok(stream)
}

fn forward_replies<T: DeserializeOwned>(
    mut stream: UnixStream,
    replies: &Sender<Result<T>>,
) -> Result<()> {
    loop {
        match wire::read_frame(&mut stream).context(Unreachable::NoAnswer)? {
            Response::Reply(reply) => {
                if replies.send(Ok(reply)).is_err() {
                    return Ok(());
                }
            }
            Response::Done => return Ok(()),
            Response::Failed(cause) => bail!(cause),
        }
    }
}
