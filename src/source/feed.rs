//! A feed: a list at a path or a URL, whose new content replaces its old in one change.
//! The databases of countries and ASNs are followed by the same code.

mod content;
mod database;
mod download;
mod file_feed;
mod followed;
mod guards;
mod schedule;
mod url_feed;
mod watch;
mod writers;

use anyhow::Result;

use crate::config::FeedConfig;
use crate::geo::{DatabaseKind, Databases};
use crate::source::{Inbox, SourceContext};
use content::Feed;
use database::DatabaseFeed;
use followed::Followed;

/// Finds what is wrong with a feed's URL and headers, without fetching it.
pub fn validate(config: &FeedConfig) -> Result<()> {
    if config.url.is_some() {
        download::Request::new(config)?;
    }
    Ok(())
}

/// Keeps the source in step with its feed, until the source is stopped.
pub fn run(context: SourceContext, config: FeedConfig) {
    if config.url.is_some() {
        context.zone.note(&context.name, |activity| {
            activity.refresh = Some(config.refresh);
        });
    }
    follow(&Feed {
        context,
        config: &config,
    });
}

/// Keeps a database in step with its file or URL, until it is stopped.
pub(crate) fn run_database(
    inbox: Inbox,
    databases: &Databases,
    kind: DatabaseKind,
    config: &FeedConfig,
) {
    follow(&DatabaseFeed {
        kind,
        config,
        databases,
        inbox,
    });
}

fn follow(feed: &impl Followed) {
    match &feed.config().path {
        Some(path) => file_feed::follow(feed, path),
        None => url_feed::follow(feed),
    }
}
