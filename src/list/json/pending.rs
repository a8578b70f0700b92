//! Values that wait for their object to end, since a later key may say that they are not wanted.

use std::collections::VecDeque;

use anyhow::anyhow;

use crate::list::marks::Mark;
use crate::list::output::Output;

/// Past either of these, the oldest values are sent on, so that memory stays bounded.
const MAX_VALUES: usize = 200_000;
const MAX_BYTES: usize = 16 << 20;

struct Value {
    text: String,
    mark: Option<Mark>,
}

/// A place in the sequence of all values of a document.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Position(usize);

#[derive(Default)]
pub(super) struct Pending {
    values: VecDeque<Value>,
    bytes: usize,
    /// How many values have been sent on,
    sent: usize,
    /// and how many up to the last of them that had no mark.
    taken_up_to: usize,
}

impl Pending {
    pub(super) fn position(&self) -> Position {
        Position(self.sent + self.values.len())
    }

    pub(super) fn is_unused(&self) -> bool {
        self.position() == Position::default()
    }

    pub(super) fn push(&mut self, text: String, mark: Option<Mark>, out: &mut Output<'_>) {
        self.bytes += text.len();
        self.values.push_back(Value { text, mark });
        while self.values.len() > MAX_VALUES || self.bytes > MAX_BYTES {
            self.send_oldest(out);
        }
    }

    /// Marks the values since `start`. The list is refused if one of them has been taken already.
    pub(super) fn mark_since(&mut self, start: Position, mark: Mark, out: &mut Output<'_>) {
        if start.0 < self.taken_up_to {
            out.fail(anyhow!(
                "a key that follows a long list in the JSON takes that list back ({}); put the key \
                 first",
                out.marks.cause(mark)
            ));
        }
        for value in self.values.range_mut(start.0.saturating_sub(self.sent)..) {
            value.mark.get_or_insert(mark);
        }
    }

    pub(super) fn send_all(&mut self, out: &mut Output<'_>) {
        while !self.values.is_empty() {
            self.send_oldest(out);
        }
    }

    fn send_oldest(&mut self, out: &mut Output<'_>) {
        let Some(Value { text, mark }) = self.values.pop_front() else {
            return;
        };
        self.bytes -= text.len();
        self.sent += 1;
        match mark {
            Some(mark) => out.skip_marked(text.as_bytes(), mark),
            None => {
                self.taken_up_to = self.sent;
                out.entry(text.as_bytes());
            }
        }
    }
}
