//! The control socket, which only root and the updater's own user can use.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bloom_blocklist_core::file_id::FileId;
use nix::sys::socket::{self, sockopt::PeerCredentials};
use nix::unistd::{Uid, User};

use super::Daemon;
use crate::control;
use crate::heap::release_free_memory;

const STALL: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 512;

pub struct Socket {
    path: PathBuf,
    file: FileId,
    listener: Arc<UnixListener>,
    daemon: Arc<Daemon>,
    /// Each client's thread holds a reference.
    clients: Arc<()>,
}

impl Socket {
    pub fn listen(path: PathBuf, daemon: Arc<Daemon>) -> Result<Self> {
        // The run directory's lock is held, so any socket here is a dead one.
        let _ = fs::remove_file(&path);
        let listener = Arc::new(
            UnixListener::bind(&path)
                .with_context(|| format!("cannot listen on {}", path.display()))?,
        );
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let socket = Self {
            file: FileId::at(&path)?,
            path,
            listener,
            daemon,
            clients: Arc::default(),
        };
        let (listener, daemon, clients) = (
            socket.listener.clone(),
            socket.daemon.clone(),
            socket.clients.clone(),
        );
        std::thread::Builder::new()
            .name("control".into())
            .spawn(move || accept(&listener, &daemon, &clients))?;
        Ok(socket)
    }

    /// Listens again if the socket was deleted.
    pub fn repair(&mut self) -> Result<()> {
        if FileId::at(&self.path).ok() != Some(self.file) {
            std::mem::replace(self, Self::listen(self.path.clone(), self.daemon.clone())?)
                .stop_accepting();
        }
        Ok(())
    }

    /// Gives the commands under way a moment to be answered.
    pub fn close(self) {
        let _ = fs::remove_file(&self.path);
        self.stop_accepting();
        let started = Instant::now();
        while Arc::strong_count(&self.clients) > 1 && started.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn stop_accepting(&self) {
        let _ = socket::shutdown(
            std::os::fd::AsRawFd::as_raw_fd(&*self.listener),
            socket::Shutdown::Both,
        );
    }
}

fn accept(listener: &UnixListener, daemon: &Arc<Daemon>, clients: &Arc<()>) {
    loop {
        while Arc::strong_count(clients) > MAX_CLIENTS {
            std::thread::sleep(Duration::from_millis(10));
        }
        match listener.accept() {
            Ok((stream, _)) => {
                let (daemon, counted) = (daemon.clone(), clients.clone());
                let spawned = std::thread::Builder::new()
                    .name("command".into())
                    .spawn(move || {
                        let started = Instant::now();
                        serve(stream, &daemon).unwrap_or_else(|error| {
                            log::warn!("control client dropped: {error:#}")
                        });
                        drop(counted);
                        if started.elapsed() > Duration::from_millis(20) {
                            release_free_memory();
                        }
                    });
                spawned
                    .map(drop)
                    .unwrap_or_else(|error| log::warn!("control client dropped: {error}"));
            }
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn serve(mut stream: UnixStream, daemon: &Daemon) -> Result<()> {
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
        match error.downcast_ref::<std::io::Error>() {
            Some(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                anyhow::anyhow!("it sent nothing for {STALL:?}")
            }
            _ => error,
        }
    })?;
    let outcome = daemon.execute(request, &|| describe_user(uid, peer.pid()), &mut stream);
    // A command that has its answer need not stay for the end.
    let _ = control::conclude(&mut stream, &outcome);
    Ok(())
}

/// Under sudo everyone is root, so the user who logged in is named too.
fn describe_user(uid: Uid, pid: i32) -> String {
    let name = |uid| {
        User::from_uid(uid)
            .ok()
            .flatten()
            .map_or_else(|| uid.to_string(), |user| user.name)
    };
    let login = fs::read_to_string(format!("/proc/{pid}/loginuid"))
        .ok()
        .and_then(|text| text.parse().ok());
    match login.filter(|&login| login != u32::MAX && login != uid.as_raw()) {
        Some(login) => format!(
            "{} (logged in as {})",
            name(uid),
            name(Uid::from_raw(login))
        ),
        None => name(uid),
    }
}
