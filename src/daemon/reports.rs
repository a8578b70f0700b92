//! The socket on which workers report. Only root, the updater's user and the workers' group can use it.

use std::fs;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use bloom_blocklist_core::file_id::FileId;
use bloom_blocklist_core::report::{Batch, MAX_BATCH_LEN};

use super::zones::Zones;
use crate::zone::RunDir;

/// The socket, with the thread that reads it.
pub(super) struct ReportSocket {
    path: PathBuf,
    file: FileId,
    socket: Arc<UnixDatagram>,
    zones: Arc<Zones>,
}

impl ReportSocket {
    pub fn listen(run_dir: &RunDir, zones: Arc<Zones>) -> Result<Self> {
        let path = run_dir.report_socket_path();
        // The run directory's lock is held, so any socket here is a dead one.
        let _ = fs::remove_file(&path);
        let socket = UnixDatagram::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        run_dir.let_workers_write(&path)?;
        let socket = Arc::new(socket);
        let own_socket = socket.clone();
        let own_zones = zones.clone();
        thread::Builder::new()
            .name("reports".into())
            .spawn(move || receive(&own_socket, &own_zones))?;
        Ok(Self {
            file: FileId::at(&path)?,
            path,
            socket,
            zones,
        })
    }

    /// Listens again if the socket's file was deleted.
    pub fn restore_if_deleted(&mut self, run_dir: &RunDir) -> Result<()> {
        if FileId::at(&self.path).ok() != Some(self.file) {
            *self = Self::listen(run_dir, self.zones.clone())?;
        }
        Ok(())
    }

    /// Takes no more reports. Workers keep theirs for the next updater.
    pub fn close(self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for ReportSocket {
    fn drop(&mut self) {
        // The thread wakes with an empty read, and ends once it holds the last reference.
        let _ = self.socket.shutdown(Shutdown::Read);
    }
}

fn receive(socket: &Arc<UnixDatagram>, zones: &Zones) {
    // The spare byte shows a datagram that is too long.
    let mut buffer = vec![0; MAX_BATCH_LEN + 1];
    let mut has_complained = false;
    loop {
        let datagram = match socket.recv(&mut buffer) {
            Ok(0) if Arc::strong_count(socket) == 1 => return,
            Ok(0) => continue,
            Ok(len) => &buffer[..len],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return log::error!("cannot read the workers' reports: {error}"),
        };
        // Only the first is logged, so that a worker cannot fill the log.
        if let Err(error) = deliver(datagram, zones)
            && !std::mem::replace(&mut has_complained, true)
        {
            log::warn!("ignoring a message from nginx, and any more like it: {error:#}");
        }
    }
}

fn deliver(datagram: &[u8], zones: &Zones) -> Result<()> {
    let batch = Batch::parse(datagram)?;
    zones.monitor(batch.header.zone)?.receive(&batch, datagram);
    Ok(())
}
