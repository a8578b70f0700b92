//! The protocol between commands and the daemon, on a Unix socket.
//!
//! Each side first sends its version. Then come one request and any number of replies, each a
//! length and a postcard value.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Action, Edit, EntrySet, Removal};
use crate::record::ChangeRecord;

pub const VERSION: u32 = 2;
const MAGIC: [u8; 4] = *b"BLCT";

/// Each names its replies.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The JSON of a `Status`.
    Status,
    /// `Counts`.
    Change { zone: String, change: ChangeRequest },
    /// A list of [`HoldingInfo`]s.
    Explain { zone: String, entries: EntrySet },
    /// An [`EntrySet`] for each source or, with `claims`, lists of [`HoldingInfo`]s.
    List {
        zone: String,
        source: Option<String>,
        action: Option<Action>,
        claims: bool,
    },
    /// For each source, its name and `Result<String, String>`. With no name, every feed.
    Reread {
        zone: String,
        source: Option<String>,
        force: bool,
    },
}

/// One atomic change to a source of commands.
#[derive(Default, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub source: String,
    pub record: ChangeRecord,
    /// Whether additions set exactly their terms, even where that shortens or lifts something.
    pub replace: bool,
    /// What the record's removals withdraw.
    pub removal: Removal,
}

impl ChangeRequest {
    /// The edits in the order of their entries, with an entry's removal before its addition.
    pub(crate) fn edits(&self, now: u64) -> impl Iterator<Item = (&[u8], Edit<'_>)> {
        let remove = Edit::Remove {
            removal: self.removal,
            now,
        };
        let holding = self.record.terms.holding();
        let add = if self.replace {
            Edit::Replace(holding)
        } else {
            Edit::Add(holding)
        };
        let removals = self.record.remove.keys().map(move |key| (key, remove));
        let additions = self.record.add.keys().map(move |key| (key, add));
        removals.merge_by(additions, |removal, addition| removal.0 <= addition.0)
    }
}

/// One live holding of an entry.
#[derive(Clone, Serialize, Deserialize)]
pub struct HoldingInfo {
    pub entry: String,
    pub action: Action,
    pub source: String,
    pub reason: String,
    pub expires: Option<u64>,
    /// The Kafka record's key, partition and offset.
    pub record: Option<(String, i32, i64)>,
}

pub fn greet(stream: &mut impl Write) -> io::Result<()> {
    stream.write_all([MAGIC, VERSION.to_le_bytes()].as_flattened())
}

fn read_version(stream: &mut impl Read) -> Result<u32> {
    let mut greeting = [[0; 4]; 2];
    stream.read_exact(greeting.as_flattened_mut())?;
    ensure!(
        greeting[0] == MAGIC,
        "the other side does not speak the control protocol"
    );
    Ok(u32::from_le_bytes(greeting[1]))
}

fn write_frame(stream: &mut impl Write, value: &impl Serialize) -> Result<()> {
    let mut frame = vec![0; 4];
    crate::model::encode(value, &mut frame);
    let len = u32::try_from(frame.len() - 4)
        .ok()
        .context("the message is larger than the limit of 4 GiB; split the file")?;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    Ok(stream.write_all(&frame)?)
}

fn read_frame<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let (mut len, mut frame) = ([0; 4], Vec::new());
    stream.read_exact(&mut len)?;
    // Memory follows the bytes that really come, not the length that is claimed.
    let len = u32::from_le_bytes(len).into();
    ensure!(
        stream.take(len).read_to_end(&mut frame)? as u64 == len,
        "the message is cut short"
    );
    postcard::from_bytes(&frame).context("the message is malformed")
}

/// The daemon's side: a request that is safe to act on.
pub fn read_request(stream: &mut impl Read) -> Result<Request> {
    let version = read_version(stream)?;
    ensure!(
        version == VERSION,
        "the command speaks version {version} of the control protocol, and the updater {VERSION}"
    );
    let request = read_frame(stream)?;
    let well_formed = match &request {
        Request::Change { change, .. } => {
            let record = &change.record;
            record.add.is_well_formed() && record.remove.is_well_formed() && record.terms.is_valid()
        }
        Request::Explain { entries, .. } => entries.is_well_formed(),
        _ => true,
    };
    ensure!(well_formed, "the message holds malformed entries");
    Ok(request)
}

pub fn reply(stream: &mut impl Write, value: &impl Serialize) -> Result<()> {
    write_frame(stream, &Ok::<_, ()>(Some(value)))
}

pub fn conclude(stream: &mut impl Write, outcome: &Result<()>) -> Result<()> {
    write_frame(
        stream,
        &outcome
            .as_ref()
            .map(|()| None::<()>)
            .map_err(|error| format!("{error:#}")),
    )
}

/// The command's side. Replies are read on a thread of their own, so that a slow consumer of the
/// command's output keeps nothing waiting in the daemon.
pub fn call<T: DeserializeOwned + Send + 'static>(
    socket: &Path,
    request: &Request,
) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let mut stream = UnixStream::connect(socket).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("only root and the updater's user may use {}; try sudo", socket.display()),
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => anyhow!(
            "the updater is not running (nothing listens on {}); start it with: systemctl start bloom-blocklist, or bloom-blocklist run",
            socket.display()
        ),
        _ => anyhow!("cannot connect to {}: {error}", socket.display()),
    })?;
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
    match read_version(&mut stream).context("the updater does not answer; see its log")? {
        VERSION => stream.set_read_timeout(None)?,
        newer if newer > VERSION => {
            bail!("the running updater is newer than this command: upgrade the command")
        }
        _ => bail!(
            "the running updater is older than this command: restart it, so that it is upgraded"
        ),
    }
    greet(&mut stream)?;
    write_frame(&mut stream, request).context("cannot send the command")?;
    let (sender, replies) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        loop {
            let frame = read_frame::<Result<Option<T>, String>>(&mut stream)
                .context("the updater stopped before it answered; a change was made whole or not at all, and is safe to repeat");
            let Some(reply) = frame
                .and_then(|reply| reply.map_err(|message| anyhow!(message)))
                .transpose()
            else {
                return;
            };
            let failed = reply.is_err();
            if sender.send(reply).is_err() || failed {
                return;
            }
        }
    });
    Ok(replies.into_iter())
}

pub fn ask<T: DeserializeOwned + Send + 'static>(socket: &Path, request: &Request) -> Result<T> {
    call(socket, request)?
        .next()
        .context("the updater gave no answer")?
}
