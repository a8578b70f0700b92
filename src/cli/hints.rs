//! Hints for what was typed, where something else was probably meant.

use std::ffi::OsString;

use bloom_blocklist_core::entry::Parsed;
use clap::error::{ContextKind, ContextValue};

/// A host name that ends in one of these is more likely the name of a file.
const FILE_EXTENSIONS: &[&str] = &[
    "action", "asp", "aspx", "axd", "bak", "cfg", "cgi", "conf", "css", "db", "env", "git", "gz",
    "htm", "html", "ico", "ini", "js", "json", "jsp", "key", "log", "old", "pem", "php", "rar",
    "sh", "sql", "tar", "txt", "xml", "yaml", "yml", "zip",
];

/// Names the right command in the error for one that other tools have.
pub fn for_command(mut error: clap::Error) -> clap::Error {
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand) else {
        return error;
    };
    let command = match typed.as_str() {
        "ban" | "block" | "deny" => "add",
        "unban" | "unblock" | "delete" | "del" | "rm" => "remove",
        "allow" => "add --allow",
        "trust" => "add --trust",
        _ => return error,
    };
    let tip = format!("use: bloom-blocklist {command} ENTRY");
    error.remove(ContextKind::SuggestedSubcommand);
    error.insert(
        ContextKind::Suggested,
        ContextValue::StyledStrs(vec![tip.into()]),
    );
    error
}

/// For each typed entry that was taken as an unlikely kind, a line that says so. `verb` is what
/// the command did with it, such as "blocked".
pub fn for_entries(typed: &[OsString], verb: &str) -> Vec<String> {
    let texts = typed.iter().filter_map(|text| text.to_str());
    texts
        .filter_map(|text| for_entry(text.trim(), verb))
        .collect()
}

fn for_entry(text: &str, verb: &str) -> Option<String> {
    let Ok(Parsed::Url(url)) = Parsed::new(text.as_bytes()) else {
        return None;
    };
    // With a scheme or a first slash, the writer has said what kind it is.
    let text = text.trim_start_matches('=');
    if text.contains("://") || text.starts_with('/') {
        return None;
    }
    let entry = url.as_url().to_string();
    let spelling = entry.trim_start_matches('=');
    let host = spelling.split(['/', '?']).next()?;
    let kind = if host == spelling { "host" } else { "URL" };

    if Parsed::new(host.as_bytes()).is_ok_and(|host| host.is_address()) {
        return Some(format!(
            "{verb} {kind} {entry}, which is no client; for the address, write {host}"
        ));
    }
    let (name, extension) = host.rsplit_once('.')?;
    // In `.git/config` and `.well-known/x`, the whole host is the name of a hidden directory.
    let is_file_name = name.is_empty() || FILE_EXTENSIONS.contains(&extension);
    if !is_file_name || host.starts_with('*') {
        return None;
    }
    let path = Parsed::new(format!("/{text}").as_bytes()).ok()?;
    let mut hint = String::new();
    path.for_each(|path| hint = format!("{verb} {kind} {entry}; for the path, write {path}"));
    Some(hint)
}
