//! The control socket, which only root and the updater's own user can use.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bloom_blocklist_core::file_id::FileId;
use nix::sys::socket::{self, Shutdown, sockopt::PeerCredentials};
use nix::unistd::Uid;

use super::commands::Commands;
use crate::control;
use crate::heap::release_free_memory;
use crate::user::User;

/// A client that neither sends nor reads for this long is dropped.
const STALL: Duration = Duration::from_secs(10);
/// Further clients wait in the socket's backlog.
const MAX_CLIENTS: usize = 512;
/// How long commands under way get to finish when the updater stops.
const GRACE: Duration = Duration::from_secs(2);
/// A command that took this long has probably freed enough memory to give back.
const LONG_COMMAND: Duration = Duration::from_millis(20);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The listening socket, with a thread that accepts and one for each client.
pub(super) struct Socket {
    path: PathBuf,
    file: FileId,
    server: Arc<Server>,
}

struct Server {
    listener: UnixListener,
    commands: Arc<Commands>,
    /// Each client's thread holds a clone, so that they can be counted.
    client_token: Arc<()>,
}

impl Socket {
    pub fn listen(path: PathBuf, commands: Arc<Commands>) -> Result<Self> {
        // The run directory's lock is held, so any socket here is a dead one.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let file = FileId::at(&path)?;
        let server = Arc::new(Server {
            listener,
            commands,
            client_token: Arc::default(),
        });
        let accepting = server.clone();
        thread::Builder::new()
            .name("control".into())
            .spawn(move || accepting.accept())?;
        Ok(Self { path, file, server })
    }

    /// Listens again if the socket's file was deleted.
    pub fn restore_if_deleted(&mut self) -> Result<()> {
        if FileId::at(&self.path).ok() != Some(self.file) {
            let new = Self::listen(self.path.clone(), self.server.commands.clone())?;
            self.server.stop_accepting();
            *self = new;
        }
        Ok(())
    }

    /// Takes no more commands, and gives those under way a moment to be answered.
    pub fn close(self) {
        // By now the path may be another updater's.
        if FileId::at(&self.path).ok() == Some(self.file) {
            let _ = fs::remove_file(&self.path);
        }
        self.server.stop_accepting();
        let started = Instant::now();
        while self.server.clients() > 0 && started.elapsed() < GRACE {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Server {
    fn clients(&self) -> usize {
        Arc::strong_count(&self.client_token) - 1
    }

    fn stop_accepting(&self) {
        let _ = socket::shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }

    fn accept(&self) {
        loop {
            while self.clients() >= MAX_CLIENTS {
                thread::sleep(POLL_INTERVAL);
            }
            match self.listener.accept() {
                Ok((stream, _)) => {
                    if let Err(error) = self.spawn_client(stream) {
                        log::warn!("control client dropped: {error}");
                    }
                }
                // This is how a socket that was shut down answers.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(_) => thread::sleep(POLL_INTERVAL),
            }
        }
    }

    fn spawn_client(&self, stream: UnixStream) -> io::Result<()> {
        let commands = self.commands.clone();
        let token = self.client_token.clone();
        thread::Builder::new()
            .name("command".into())
            .spawn(move || {
                let started = Instant::now();
                if let Err(error) = serve(stream, &commands) {
                    log::warn!("control client dropped: {error:#}");
                }
                drop(token);
                if started.elapsed() > LONG_COMMAND {
                    release_free_memory();
                }
            })?;
        Ok(())
    }
}

fn serve(mut stream: UnixStream, commands: &Commands) -> Result<()> {
    // The file's mode says the same, but only from a moment after the socket was made.
    let peer = socket::getsockopt(&stream, PeerCredentials)?;
    let uid = Uid::from_raw(peer.uid());
    ensure!(
        uid.is_root() || uid == Uid::effective(),
        "user {uid} may not use the socket"
    );
    stream.set_read_timeout(Some(STALL))?;
    stream.set_write_timeout(Some(STALL))?;
    control::greet(&mut stream)?;
    let request = control::read_request(&mut stream).map_err(|error| {
        match error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::WouldBlock) => anyhow!("it sent nothing for {STALL:?}"),
            _ => error,
        }
    })?;
    let user = User {
        uid,
        pid: peer.pid(),
    };
    let outcome = commands.execute(request, user, &mut stream);
    // A command that failed because the updater is stopping is hung up on, as by one that has
    // stopped, so that `--queue` keeps its change.
    if outcome.is_ok() || !commands.queue.is_closed() {
        // A command that has its answer need not stay for the end.
        let _ = control::conclude(&mut stream, &outcome);
    }
    Ok(())
}
