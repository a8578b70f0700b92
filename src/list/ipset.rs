//! The output of `ipset save`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::exceptions::{MostSpecific, unread_exception};
use super::field::{has_word, is_any_of};
use super::output::{LineFormat, Output};
use super::summary::Cause;
use super::text::{before, is_filler, words};

/// Each set is gathered apart, since `nomatch` reaches only its own.
const MAX_SETS: usize = 64;

#[derive(Default)]
pub(super) struct Reader {
    sets: BTreeMap<Vec<u8>, MostSpecific>,
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let command = words(line).next().unwrap_or_default();
        if is_filler(line) || is_any_of(command, &["create", "flush"]) {
            return Ok(());
        }
        let mut arguments = words(line).skip(1);
        let mut before_comment = words(line).take_while(|word| !is_any_of(word, &["comment"]));
        let added = arguments.next_tuple();
        let Some((name, member)) = added.filter(|_| is_any_of(command, &["add"])) else {
            if before_comment.any(|word| has_word(word, &["nomatch"])) {
                return Err(unread_exception(line, out));
            }
            out.skip(line, Cause::Unread("it does not add a member to a set"));
            return Ok(());
        };
        if has_word(name, out.marks.contrary_words()) && out.options.format.is_none() {
            let cause =
                "the set's name says the opposite; set format to \"ipset\" to read it anyway";
            out.skip(line, Cause::Unwanted(cause));
            return Ok(());
        }
        let set = self.sets.entry(name.to_vec());
        let set = set.or_insert_with(|| MostSpecific::new(out));
        let network = before(member, b',');
        if before_comment
            .skip(3)
            .any(|flag| has_word(flag, &["nomatch"]))
        {
            set.add_exception(network, out);
        } else {
            set.add(network, out);
        }
        ensure!(
            self.sets.len() <= MAX_SETS,
            "it has more than {MAX_SETS} sets; save the one that you mean with ipset save NAME"
        );
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) -> Result<()> {
        for set in self.sets.into_values() {
            set.finish(out);
        }
        Ok(())
    }
}

/// Whether the line is one such as `add bad 203.0.113.7` or `create bad hash:ip`.
pub(super) fn is_command(line: &[u8]) -> bool {
    words(line)
        .next()
        .is_some_and(|word| is_any_of(word, &["add", "create", "flush"]))
}
