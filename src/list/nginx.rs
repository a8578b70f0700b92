//! nginx's own lists: `deny` lines, and `geo` blocks or the files that they include.

use anyhow::{Result, ensure};

use super::exceptions::{FirstMatch, MostSpecific};
use super::text::words;
use super::{LineFormat, Output, clean, has_word, is_any_of, parse_field};
use crate::model::Action;

const MAX_DEPTH: usize = 64;

#[derive(Default)]
struct Block {
    /// Why no line in this block is an entry.
    refusal: Option<&'static str>,
    default: Option<Vec<u8>>,
    access: FirstMatch,
    geo: MostSpecific,
}

#[derive(Default)]
pub struct Reader {
    top: Block,
    open: Vec<Block>,
    /// The words of a line that ended without `;`, in case `{` starts the next.
    opener: Vec<Vec<u8>>,
}

impl LineFormat for Reader {
    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let mut statement = Vec::new();
        for token in tokens(line) {
            match token {
                b";" => self.statement(&std::mem::take(&mut statement), out),
                b"{" => {
                    let opener = std::mem::take(&mut self.opener);
                    if statement.is_empty() {
                        self.open(&opener.iter().map(Vec::as_slice).collect::<Vec<_>>(), out)?;
                    } else {
                        self.open(&std::mem::take(&mut statement), out)?;
                    }
                }
                b"}" => {
                    self.statement(&std::mem::take(&mut statement), out);
                    self.open
                        .pop()
                        .into_iter()
                        .for_each(|block| block.geo.finish(out));
                }
                word => statement.push(word),
            }
        }
        if statement
            .first()
            .is_some_and(|first| is_any_of(first, &["geo", "map"]))
        {
            self.opener = statement.iter().map(|word| word.to_vec()).collect();
        } else {
            self.statement(&statement, out);
        }
        Ok(())
    }

    fn finish(self, out: &mut Output<'_>) {
        self.open
            .into_iter()
            .chain([self.top])
            .for_each(|block| block.geo.finish(out));
    }
}

impl Reader {
    pub fn is_in_block(&self) -> bool {
        !self.open.is_empty() || !self.opener.is_empty()
    }

    fn open(&mut self, words: &[&[u8]], out: &Output<'_>) -> Result<()> {
        ensure!(
            self.open.len() < MAX_DEPTH,
            "line {}: blocks are nested more than {MAX_DEPTH} deep",
            out.line
        );
        let refusal = match words {
            [name, ..] if is_any_of(name, &["map"]) => {
                Some("a line of a map block is not an entry")
            }
            [name, .., variable]
                if is_any_of(name, &["geo"])
                    && has_word(variable, out.options.contrary_words())
                    && out.options.format.is_none() =>
            {
                Some(
                    "the name of its geo variable says the opposite; set format to \"nginx\" to read it anyway",
                )
            }
            _ => None,
        };
        self.open.push(Block {
            refusal,
            ..Block::default()
        });
        Ok(())
    }

    fn statement(&mut self, words: &[&[u8]], out: &mut Output<'_>) {
        let block = self.open.last_mut().unwrap_or(&mut self.top);
        match (words, block.refusal) {
            ([], _) => {}
            ([name, value], _) if is_any_of(name, &["default"]) => {
                block.default = Some(clean(value).into_owned())
            }
            ([name], _)
                if is_any_of(
                    name,
                    &["ranges", "hostnames", "volatile", "proxy_recursive"],
                ) => {}
            ([name, _], _) if is_any_of(name, &["include"]) => {
                out.skip(
                    &words.join(&b' '),
                    &"an include is not followed; read that file as a feed of its own",
                );
            }
            (_, Some(refusal)) => out.skip(&words.join(&b' '), &refusal),
            ([name, network], _) if is_any_of(name, &["deny", "allow"]) => {
                let wanted = !is_any_of(name, out.options.contrary_words());
                if is_any_of(network, &["all", "unix:"]) {
                    block.access.is_closed |= !wanted && is_any_of(network, &["all"]);
                    out.skip(&words.join(&b' '), &"it names no network");
                } else {
                    block.access.add(network, wanted, out);
                }
            }
            ([name, network], _) if is_any_of(name, &["delete"]) => {
                block.geo.add(network, false, out)
            }
            ([network, value], _)
                if network.first().is_some_and(|first| first.is_ascii_digit())
                    || is_address(network) =>
            {
                let value = clean(value);
                let passes = is_any_of(&value, &["", "0", "no", "off", "false"])
                    || out.options.action == Action::Block
                        && is_any_of(&value, &["ok", "good", "pass"])
                    || is_any_of(&value, out.options.contrary_words())
                    || block
                        .default
                        .as_ref()
                        .is_some_and(|default| **default == *value && default != b"1");
                block.geo.add(network, !passes, out);
            }
            _ => out.skip(
                &words.join(&b' '),
                &"it is neither a deny line nor a line of a geo block",
            ),
        }
    }
}

fn is_address(word: &[u8]) -> bool {
    parse_field(word).is_some_and(|parsed| parsed.is_address())
}

/// Words, quoted strings and `;{}`, up to any comment.
fn tokens(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let len = match *rest.first()? {
            b'#' => return None,
            b';' | b'{' | b'}' => Some(1),
            quote @ (b'"' | b'\'') => (1..rest.len())
                .find(|&at| rest[at] == quote && rest[at - 1] != b'\\')
                .map(|at| at + 1),
            _ => rest
                .iter()
                .position(|byte| byte.is_ascii_whitespace() || b";{".contains(byte)),
        };
        rest.split_off(..len.unwrap_or(rest.len()))
    })
}

/// Two words and a semicolon, with no more text but further statements or a comment.
pub fn is_statement(line: &[u8]) -> bool {
    let tokens: Vec<_> = tokens(line).collect();
    let bare_value = |value: &[u8]| !value.iter().any(|byte| b",|".contains(byte));
    matches!(tokens[..], [_, value, b";", ..] if value != b";" && bare_value(value))
        && tokens
            .chunks(3)
            .all(|statement| matches!(statement, [_, _, b";"]))
}

pub fn opens_list_block(line: &[u8]) -> bool {
    let mut words = words(line);
    words
        .next()
        .is_some_and(|name| is_any_of(name, &["geo", "map"]))
        && words.any(|word| word.starts_with(b"$"))
}
