//! nginx's own lists: `deny` lines, a `geo` block or a file that one includes, and a `map` block.

mod agents;
mod block;
mod literal;
mod map;
mod syntax;
mod value;

use anyhow::{Result, bail, ensure};
use bloom_blocklist_core::escape::quote;

use super::exceptions::MostSpecific;
use super::field::{has_word, is_address, is_any_of, unquote};
use super::kind::Kind;
use super::marks::Mark;
use super::options::Options;
use super::output::{LineFormat, Output};
use super::summary::Cause;
use block::{Block, BlockKind};
use map::Subject;
use syntax::tokens;
pub(super) use syntax::{is_statement, opens_block};
pub(super) use value::says_no;
use value::says_yes;

const MAX_DEPTH: usize = 64;
const VARIABLES_SHOWN: usize = 20;
/// The statements of `geo` and `map` that are neither entries nor worth a remark.
const SETTINGS: &[&str] = &[
    "ranges",
    "hostnames",
    "volatile",
    "proxy",
    "proxy_recursive",
];

/// Which lines the user has asked for, with `column` or `kind`.
#[derive(PartialEq)]
enum Selection {
    /// The `deny` lines and the only `geo` block, where that leaves no doubt.
    Unstated,
    /// The `deny` and `allow` lines, wherever they stand.
    AccessRules,
    /// The `geo` or `map` block that sets this variable, which is written without its `$`.
    Variable(String),
    /// The only `map` of this subject that has keys.
    MapOf(Subject),
}

pub(super) struct Reader {
    selection: Selection,
    file: Block,
    open: Vec<Block>,
    /// The words of a line that ended without `;`, in case `{` starts the next.
    opener: Vec<Vec<u8>>,
    /// The first variables that blocks set, for messages.
    variables: Vec<String>,
    has_selected_block: bool,
    /// The variable of the first `geo` or `map` from which a line was read.
    first_read: Option<String>,
}

impl LineFormat for Reader {
    const IS_WORDS: bool = true;

    fn line(&mut self, line: &[u8], out: &mut Output<'_>) -> Result<()> {
        let mut words = Vec::new();
        for token in tokens(line) {
            match token {
                b";" => self.statement(&words, out)?,
                b"{" if words.is_empty() => {
                    let opener = std::mem::take(&mut self.opener);
                    let opener: Vec<_> = opener.iter().map(Vec::as_slice).collect();
                    self.open_block(&opener, out)?;
                }
                b"{" => self.open_block(&words, out)?,
                b"}" => {
                    self.statement(&words, out)?;
                    if let Some(block) = self.open.pop() {
                        block.finish(out)?;
                    }
                }
                word => {
                    words.push(word);
                    continue;
                }
            }
            words.clear();
        }
        let may_open = ["geo", "map", "http", "server", "location", "limit_except"];
        if words.first().is_some_and(|name| is_any_of(name, &may_open)) {
            self.opener = words.iter().map(|word| word.to_vec()).collect();
            return Ok(());
        }
        self.statement(&words, out)
    }

    fn finish(self, out: &mut Output<'_>) -> Result<()> {
        ensure!(
            self.open.is_empty(),
            "a block is never closed, so the file may be cut short"
        );
        if let Selection::Variable(name) = &self.selection {
            ensure!(
                self.has_selected_block,
                "no geo or map block sets {}; set column to \"deny\" for the deny lines, or to a \
                 variable that the file sets: {}",
                quote(format!("${name}").as_bytes()),
                self.variables.join(", ")
            );
        }
        ensure!(
            self.has_selected_block || !matches!(self.selection, Selection::MapOf(_)),
            "it has no map of the kind that is set; set column to a variable that the file sets: {}",
            self.variables.join(", ")
        );
        self.file.finish(out)
    }
}

impl Reader {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let selection = match options.column_name()? {
            None if options.kinds == [Kind::Agent] => Selection::MapOf(Subject::Agent),
            None if options.kinds == [Kind::Url] => Selection::MapOf(Subject::Referrer),
            None => Selection::Unstated,
            Some("deny" | "allow") => Selection::AccessRules,
            Some(name) => Selection::Variable(name.trim_start_matches('$').to_owned()),
        };
        Ok(Self {
            selection,
            file: Block::new(BlockKind::General, "the lines at the top level".to_owned()),
            open: Vec::new(),
            opener: Vec::new(),
            variables: Vec::new(),
            has_selected_block: false,
            first_read: None,
        })
    }

    fn open_block(&mut self, words: &[&[u8]], out: &Output<'_>) -> Result<()> {
        ensure!(
            self.open.len() < MAX_DEPTH,
            "line {}: blocks are nested more than {MAX_DEPTH} deep",
            out.line
        );
        let parent = &self.open.last().unwrap_or(&self.file).kind;
        let block = match words {
            [name, .., variable] if is_any_of(name, &["geo", "map"]) => {
                let kind = self.variable_block_kind(words, variable)?;
                if self.variables.len() < VARIABLES_SHOWN {
                    self.variables.push(quote(variable));
                }
                Block::new(kind, quote(variable))
            }
            [name, ..] if is_any_of(name, &["location", "limit_except"]) => {
                Block::new(BlockKind::Location, String::new())
            }
            _ if matches!(parent, BlockKind::Location) => {
                Block::new(BlockKind::Location, String::new())
            }
            _ => Block::new(BlockKind::General, String::new()),
        };
        self.open.push(block);
        Ok(())
    }

    /// Decides whether a `geo` or a `map` block is read.
    fn variable_block_kind(&mut self, words: &[&[u8]], variable: &[u8]) -> Result<BlockKind> {
        let is_geo = is_any_of(words[0], &["geo"]);
        let bare_name = variable.strip_prefix(b"$").unwrap_or(variable);
        Ok(match &self.selection {
            Selection::Variable(name) if is_any_of(bare_name, &[name]) => {
                self.has_selected_block = true;
                if is_geo {
                    BlockKind::Geo
                } else {
                    BlockKind::Map(Subject::of(words[1])?)
                }
            }
            Selection::MapOf(subject)
                if !is_geo && Subject::of(words[1]).ok() == Some(*subject) =>
            {
                self.has_selected_block = true;
                BlockKind::Map(*subject)
            }
            Selection::Variable(_) | Selection::MapOf(_) | Selection::AccessRules => {
                BlockKind::Ignored(None)
            }
            Selection::Unstated if !is_geo => BlockKind::Ignored(Some(
                "it is in a map block; to read one, set column to the variable that it sets, or \
                 kind to \"agent\" or \"url\"",
            )),
            Selection::Unstated => BlockKind::Geo,
        })
    }

    fn block(&mut self) -> &mut Block {
        self.open.last_mut().unwrap_or(&mut self.file)
    }

    fn statement(&mut self, words: &[&[u8]], out: &mut Output<'_>) -> Result<()> {
        let Some(&name) = words.first() else {
            return Ok(());
        };
        let selection = &self.selection;
        let block = self.open.last_mut().unwrap_or(&mut self.file);
        let skip =
            |cause, out: &mut Output<'_>| out.skip(&words.join(&b' '), Cause::Unwanted(cause));
        match (&block.kind, words) {
            (BlockKind::Ignored(None), _) => {}
            // A file that a map includes has keys, and no block around them.
            (BlockKind::General, [key, value])
                if *selection == Selection::MapOf(Subject::Agent)
                    && unquote(key).starts_with(b"~") =>
            {
                self.has_selected_block = true;
                self.map_line(Subject::Agent, key, value, out)?;
            }
            (BlockKind::General | BlockKind::Location, _)
                if matches!(selection, Selection::Variable(_) | Selection::MapOf(_)) => {}
            _ if is_any_of(name, SETTINGS) => {}
            (_, [_, value]) if is_any_of(name, &["default"]) => {
                block.default = Some(unquote(value).to_vec());
            }
            _ if is_any_of(name, &["include"]) => {
                skip(
                    "an include is not followed; read that file as a feed of its own",
                    out,
                );
            }
            (BlockKind::Ignored(Some(cause)), _) => skip(cause, out),
            (&BlockKind::Map(subject), [key, value]) => self.map_line(subject, key, value, out)?,
            (_, [_, client]) if is_any_of(name, &["deny", "allow"]) => {
                self.access_rule(name, client, out)?;
            }
            _ if *selection == Selection::AccessRules => {}
            (_, [_, network]) if is_any_of(name, &["delete"]) => {
                self.geo_line(network, b"0", out)?;
            }
            (_, [network, value]) if name[0].is_ascii_digit() || is_address(network) => {
                self.geo_line(network, value, out)?;
            }
            _ => skip("it is neither a deny line nor a line of a geo block", out),
        }
        Ok(())
    }

    fn access_rule(&mut self, name: &[u8], client: &[u8], out: &mut Output<'_>) -> Result<()> {
        let is_wanted = !is_any_of(name, out.marks.contrary_words());
        let is_unstated = self.selection == Selection::Unstated;
        let block = self.block();
        if is_any_of(client, &["all", "unix:"]) {
            if !is_wanted && is_any_of(client, &["all"]) {
                block.access.close();
            }
            out.skip(
                &[name, client].join(&b' '),
                Cause::Unwanted("it names no network"),
            );
        } else if !is_wanted {
            block.access.add_exception(client, out);
        } else if is_unstated && matches!(block.kind, BlockKind::Location) {
            bail!(
                "line {}: the rule is inside a location, and as an entry it would hold everywhere; \
                 set column to {} if that is meant",
                out.line,
                quote(&name.to_ascii_lowercase())
            );
        } else {
            block.access.add(client, out);
        }
        Ok(())
    }

    fn map_line(
        &mut self,
        subject: Subject,
        key: &[u8],
        value: &[u8],
        out: &mut Output<'_>,
    ) -> Result<()> {
        if self.block().is_exception(value, out) {
            out.skip_marked(key, Mark::Contrary);
            return Ok(());
        }
        if matches!(self.selection, Selection::MapOf(_)) {
            self.ensure_only_block("map")?;
            self.ensure_name_agrees("map", out)?;
            let is_level = unquote(value).iter().all(u8::is_ascii_digit);
            ensure!(
                is_level || says_yes(value, out),
                "line {}: the map's value {} is neither a yes nor a no; set column to the map's \
                 variable to take every key whose value is not 0, empty or the default",
                out.line,
                quote(value)
            );
        }
        if subject == Subject::Agent {
            self.block().agents.add(key, value, out);
        } else {
            subject.read_key(key, out);
        }
        Ok(())
    }

    fn geo_line(&mut self, network: &[u8], value: &[u8], out: &mut Output<'_>) -> Result<()> {
        if self.selection == Selection::Unstated {
            self.ensure_only_block("geo")?;
            self.ensure_yes_or_no(value, out)?;
            self.ensure_name_agrees("geo", out)?;
        }
        let block = self.block();
        let is_exception = block.is_exception(value, out);
        let geo = block.geo.get_or_insert_with(|| MostSpecific::new(out));
        if is_exception {
            geo.add_exception(network, out);
        } else {
            geo.add(network, out);
        }
        Ok(())
    }

    /// Two blocks may be the office and the banned, and nothing says which is which.
    fn ensure_only_block(&mut self, directive: &str) -> Result<()> {
        let block = self.open.last_mut().unwrap_or(&mut self.file);
        if !block.has_keys
            && let Some(first) = self.first_read.replace(block.variable.clone())
        {
            bail!(
                "it has two {directive} blocks, {first} and {}; set column to the variable of the one to read",
                block.variable
            );
        }
        block.has_keys = true;
        Ok(())
    }

    /// A block that sets `$allowed` is no list of blocks.
    fn ensure_name_agrees(&mut self, directive: &str, out: &Output<'_>) -> Result<()> {
        let variable = &self.block().variable;
        ensure!(
            out.options.format.is_some()
                || !has_word(variable.as_bytes(), out.marks.contrary_words()),
            "the name of its {directive} variable says the opposite; set column to {variable} to \
             read it anyway"
        );
        Ok(())
    }

    /// Other values, such as countries or rate classes, do not say who is to be blocked.
    fn ensure_yes_or_no(&self, value: &[u8], out: &Output<'_>) -> Result<()> {
        let is_stated = self.open.is_empty() && out.options.format.is_some();
        if is_stated || says_yes(value, out) || says_no(value, out) {
            return Ok(());
        }
        let setting = match self.open.last() {
            Some(block) => format!("column to {}", block.variable),
            None => "format to \"nginx\"".to_owned(),
        };
        bail!(
            "line {}: the geo value {} is neither a yes nor a no; set {setting} to take every \
             network whose value is not 0, empty or the default",
            out.line,
            quote(value)
        )
    }
}
