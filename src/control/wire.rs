//! Greetings and frames: the bytes on the socket.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::message::Request;
use crate::model::encode;

/// The protocol's version. A command and an updater talk only if theirs are equal.
pub(super) const VERSION: u32 = 2;
const MAGIC: [u8; 4] = *b"BLCT";
const LENGTH_BYTES: usize = size_of::<u32>();

/// What the updater sends: replies, and then `Done` or `Failed`.
#[derive(Serialize, Deserialize)]
pub(super) enum Response<T> {
    Reply(T),
    Done,
    Failed(String),
}

/// Sends the protocol's name and version.
pub fn greet(stream: &mut impl Write) -> io::Result<()> {
    stream.write_all([MAGIC, VERSION.to_le_bytes()].as_flattened())
}

/// Reads the other side's greeting, and returns its version.
pub(super) fn read_greeting(stream: &mut impl Read) -> Result<u32> {
    let mut greeting = [[0; 4]; 2];
    stream.read_exact(greeting.as_flattened_mut())?;
    let [magic, version] = greeting;
    ensure!(
        magic == MAGIC,
        "the other side does not speak the control protocol"
    );
    Ok(u32::from_le_bytes(version))
}

/// Encodes a value after its length.
pub(super) fn frame(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut frame = vec![0; LENGTH_BYTES];
    encode(value, &mut frame);
    let len = u32::try_from(frame.len() - LENGTH_BYTES)
        .ok()
        .context("the message is larger than the limit of 4 GiB; split the file")?;
    frame[..LENGTH_BYTES].copy_from_slice(&len.to_le_bytes());
    Ok(frame)
}

pub(super) fn read_frame<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let mut len = [0; LENGTH_BYTES];
    stream.read_exact(&mut len)?;
    let len = u64::from(u32::from_le_bytes(len));
    // Memory follows the bytes that really come, not the length that is stated.
    let mut frame = Vec::new();
    stream.take(len).read_to_end(&mut frame)?;
    ensure!(frame.len() as u64 == len, "the message is cut short");
    postcard::from_bytes(&frame).context("the message is malformed")
}

/// Reads a command's greeting and its request, and makes sure that the request is safe to act on.
pub fn read_request(stream: &mut impl Read) -> Result<Request> {
    let version = read_greeting(stream)?;
    ensure!(
        version == VERSION,
        "the command speaks version {version} of the control protocol, and the updater {VERSION}"
    );
    let request: Request = read_frame(stream)?;
    ensure!(
        request.is_well_formed(),
        "the message holds malformed entries"
    );
    Ok(request)
}

/// Sends one reply to a command.
pub fn reply(stream: &mut impl Write, value: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(&frame(&Response::Reply(value))?)?)
}

/// Tells a command that there are no more replies, and whether its request succeeded.
pub fn conclude(stream: &mut impl Write, outcome: &Result<()>) -> Result<()> {
    let response: Response<()> = match outcome {
        Ok(()) => Response::Done,
        Err(error) => Response::Failed(format!("{error:#}")),
    };
    Ok(stream.write_all(&frame(&response)?)?)
}
