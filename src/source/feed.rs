//! A feed: a list at a path or a URL, whose new content replaces its old in one change.

mod content;
mod download;
mod file_feed;
mod guards;
mod schedule;
mod url_feed;
mod watch;
mod writers;

use anyhow::Result;

use crate::config::FeedConfig;
use crate::source::SourceContext;
use content::Feed;

/// Finds what is wrong with a feed's URL and headers, without fetching it.
pub fn validate(config: &FeedConfig) -> Result<()> {
    if config.url.is_some() {
        download::Request::new(config)?;
    }
    Ok(())
}

/// Keeps the source in step with its feed, until the source is stopped.
pub fn run(context: SourceContext, config: FeedConfig) {
    let feed = Feed {
        context,
        config: &config,
    };
    match &config.path {
        Some(path) => file_feed::follow(&feed, path),
        None => url_feed::follow(&feed),
    }
}
