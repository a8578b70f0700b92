//! `add`, `remove` and `apply`.

use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use bloom_blocklist_core::entry::Parsed;
use itertools::Itertools;

use super::args::{Add, Apply, Remove, Selection};
use super::receipt::Receipt;
use super::target::Target;
use super::{hints, input, kafka};
use crate::clock;
use crate::control::{self, ChangeRequest, Request, Unreachable};
use crate::list;
use crate::model::{Action, Counts, EntrySet, EntrySetBuilder, Removal, Terms};
use crate::queue::QueuedChange;
use crate::record::{self, ChangeRecord};
use crate::user::User;
use bloom_blocklist_core::name;

/// A change with this many bytes of keys takes long enough to show a spinner.
const LARGE_CHANGE_BYTES: usize = 64 << 10;

/// The entries on the command line, and those of `--file`.
fn select(selection: &Selection, options: &list::Options) -> Result<EntrySet> {
    let mut typed = EntrySetBuilder::default();
    for spelling in &selection.entries {
        typed.add(&Parsed::to_add(spelling.as_bytes(), options.force)?);
    }
    let typed = typed.finish();
    let Some(path) = &selection.file else {
        return Ok(typed);
    };
    let list = input::load_list(path, options)?;
    if !options.force {
        list.check_breadth(options.action)
            .with_context(|| path.display().to_string())?;
    }
    if typed.is_empty() {
        return Ok(list.entries);
    }
    Ok(list.entries.keys().merge(typed.keys()).dedup().collect())
}

/// Runs `add`.
pub fn add(target: &Target, args: &Add, out: &mut impl Write) -> Result<()> {
    let action = args.action();
    let mut options = args.selection.list.options(action, args.force);
    options.skip_private = action == Action::Block && !args.selection.list.private;
    if let Some(zone) = target.config.zones.get(&target.zone) {
        options.max_entries = zone.max_entries;
    }
    for spelling in &args.selection.entries {
        Parsed::check_for_typo(spelling.as_bytes())?;
    }
    let selected = select(&args.selection, &options)?;
    if action == Action::Trust {
        for entry in selected.entries() {
            action.check(&entry)?;
        }
    }
    let expires = args.ttl.map(|ttl| clock::expiry(clock::since_epoch(), ttl));
    let terms = Terms::new(action, expires, args.reason.clone().unwrap_or_default())?;
    if args.selection.kafka {
        kafka::add(target, args, &selected, &terms, out)?;
    } else {
        let change = ChangeRequest {
            source: args.selection.source.clone(),
            record: ChangeRecord {
                add: selected,
                terms,
                ..ChangeRecord::default()
            },
            replace: args.replace,
            ..ChangeRequest::default()
        };
        submit(target, change, args.selection.queue, out)?;
    }
    for hint in hints::for_entries(&args.selection.entries, action.past_tense()) {
        writeln!(out, "note: {hint}")?;
    }
    Ok(())
}

/// Runs `remove`.
pub fn remove(target: &Target, args: &Remove, out: &mut impl Write) -> Result<()> {
    let removal = args.removal();
    // A file is read as the `add` that is being taken back read it.
    let options = args.selection.list.options(removal.actions()[0], true);
    let selected = select(&args.selection, &options)?;
    if args.selection.kafka {
        return kafka::remove(target, args, &selected, out);
    }
    let change = ChangeRequest {
        source: args.selection.source.clone(),
        record: ChangeRecord {
            remove: selected,
            ..ChangeRecord::default()
        },
        removal,
        ..ChangeRequest::default()
    };
    submit(target, change, args.selection.queue, out)
}

/// Runs `apply`.
pub fn apply(target: &Target, args: &Apply, out: &mut impl Write) -> Result<()> {
    let mut json = Vec::new();
    list::decode(input::open(&args.file)?)
        .take(record::MAX_SIZE as u64 + 1)
        .read_to_end(&mut json)?;
    let record = ChangeRecord::parse_strictly(&json, clock::since_epoch())
        .with_context(|| args.file.display().to_string())?;
    // In a record that also adds, "allow" describes the additions alone.
    let removal = match record.terms.action {
        Action::Trust => Removal::Trust,
        Action::Allow if record.add.is_empty() => Removal::Allow,
        _ => Removal::BlockElseAllow,
    };
    let change = ChangeRequest {
        source: args.source.clone(),
        record,
        replace: args.replace,
        removal,
    };
    submit(target, change, args.queue, out)
}

/// Has the updater make the change, and says what came of it. With `may_queue`, a change that no
/// updater takes is left for the next one.
fn submit(
    target: &Target,
    change: ChangeRequest,
    may_queue: bool,
    out: &mut impl Write,
) -> Result<()> {
    name::validate(&change.source)?;
    let size = change.record.add.as_bytes().len() + change.record.remove.as_bytes().len();
    let receipt = Receipt::of(&change);
    let fallback =
        may_queue.then(|| QueuedChange::new(&target.zone, User::current().to_string(), &change));
    let request = Request::Change {
        zone: target.zone.clone(),
        change,
    };
    let ask = || control::ask::<Counts>(&target.socket(), &request);
    let answer = if size < LARGE_CHANGE_BYTES {
        ask()
    } else {
        input::with_spinner("storing and publishing", ask)
    };
    match (answer, fallback) {
        (Ok(counts), _) => receipt.write(target, &counts, out),
        (Err(error), Some(queued)) if error.is::<Unreachable>() => {
            let dir = &target.config.state_dir;
            queued.save(dir).with_context(|| {
                format!(
                    "{error}; and the change cannot be queued in {}",
                    dir.display()
                )
            })?;
            Ok(writeln!(
                out,
                "queued until the updater runs, and not yet enforced: {error}"
            )?)
        }
        (Err(error), _) => Err(error),
    }
}
