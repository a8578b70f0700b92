//! robots.txt: the agents that it shuts out of the whole site.

use anyhow::Result;

use super::field::is_any_of;
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{before, trim};

/// A `User-agent` line.
struct Member {
    line: u64,
    name: Vec<u8>,
}

/// Holds one group: some `User-agent` lines, and what the rules below them say.
#[derive(Default)]
pub(super) struct Reader {
    members: Vec<Member>,
    has_rules: bool,
    disallows_all: bool,
    disallows_some: bool,
    allows_some: bool,
}

impl Reader {
    fn end_group(&mut self, out: &mut Output<'_>) {
        let group = std::mem::take(self);
        let objection = if out.options.is_for_blocking() {
            (!group.disallows_all || group.allows_some)
                .then_some("its group is not shut out of the whole site")
        } else {
            group
                .disallows_some
                .then_some("its group is not let into the whole site")
        };
        let line = out.line;
        for member in group.members {
            out.line = member.line;
            if member.name == b"*" {
                out.skip(&member.name, Cause::Unwanted("it stands for every crawler"));
            } else if let Some(cause) = objection {
                out.skip(&member.name, Cause::Unwanted(cause));
            } else {
                out.entry(&member.name);
            }
        }
        out.line = line;
    }
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let line = trim(before(line, b'#'));
        let Some((field, value)) = split(line) else {
            if !line.is_empty() {
                out.skip(line, Cause::Unread("it is no line of a robots.txt"));
            }
            return Ok(());
        };
        if is_any_of(field, &["user-agent"]) {
            if self.has_rules {
                self.end_group(out);
            }
            out.expand(1);
            self.members.push(Member {
                line: out.line,
                name: value.to_vec(),
            });
        } else if is_any_of(field, &["disallow"]) {
            self.has_rules = true;
            self.disallows_all |= matches!(value, b"/" | b"/*");
            self.disallows_some |= !value.is_empty();
        } else if is_any_of(field, &["allow"]) {
            self.has_rules = true;
            self.allows_some |= !value.is_empty();
        } else if is_any_of(field, &["crawl-delay"]) {
            // Crawlers differ on whether this ends a group. If it does, fewer are blocked.
            self.has_rules = true;
        }
        Ok(())
    }

    fn finish(mut self, out: &mut Output<'_>) -> Result<()> {
        self.end_group(out);
        Ok(())
    }
}

/// Whether the line is one such as `User-agent: GPTBot`.
pub(super) fn is_agent_line(line: &[u8]) -> bool {
    split(line).is_some_and(|(field, _)| is_any_of(field, &["user-agent"]))
}

fn split(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = memchr::memchr(b':', line)?;
    Some((trim(&line[..colon]), trim(&line[colon + 1..])))
}
