//! One block of an nginx file, and what it holds until it is closed.

use anyhow::{Result, ensure};
use bloom_blocklist_core::escape::quote;

use super::agents::AgentKeys;
use super::map::Subject;
use super::value::{says_no, says_yes};
use crate::list::exceptions::{FirstMatch, MostSpecific};
use crate::list::field::unquote;
use crate::list::output::Output;
use crate::list::summary::Cause;

pub(super) enum BlockKind {
    /// The file itself, or a block such as `server`.
    General,
    /// A `location`, or a block inside one.
    Location,
    Geo,
    /// A map that was asked for.
    Map(Subject),
    /// A block none of whose lines is taken. They are reported if there is a cause.
    Ignored(Option<&'static str>),
}

pub(super) struct Block {
    pub kind: BlockKind,
    /// The variable that a `geo` or a `map` sets, quoted for messages.
    pub variable: String,
    pub default: Option<Vec<u8>>,
    pub access: FirstMatch,
    /// The lines of a `geo`, once there is one.
    pub geo: Option<MostSpecific>,
    pub agents: AgentKeys,
    /// Whether a line of this `geo` or `map` has been read.
    pub has_keys: bool,
}

impl Block {
    pub(super) fn new(kind: BlockKind, variable: String) -> Self {
        Self {
            kind,
            variable,
            default: None,
            access: FirstMatch::default(),
            geo: None,
            agents: AgentKeys::default(),
            has_keys: false,
        }
    }

    pub(super) fn finish(self, out: &mut Output<'_>) -> Result<()> {
        let is_read = self.geo.is_some() || matches!(self.kind, BlockKind::Map(_));
        if let Some(default) = &self.default
            && says_yes(default, out)
        {
            ensure!(
                !is_read,
                "its default is {}, so it means everyone but those it lists, which entries cannot \
                 say; list the exceptions in a file of their own, and read that as allows",
                quote(default)
            );
            if matches!(self.kind, BlockKind::Geo) {
                let cause = "a default for everyone is not an entry";
                out.skip(
                    &[b"default ", &default[..]].concat(),
                    Cause::Unwanted(cause),
                );
            }
        }
        if let Some(geo) = self.geo {
            geo.finish(out);
        }
        self.agents.finish(out);
        Ok(())
    }

    pub(super) fn is_exception(&self, value: &[u8], out: &Output<'_>) -> bool {
        says_no(value, out) || self.default.as_deref() == Some(unquote(value))
    }
}
