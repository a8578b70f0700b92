//! Fetching a feed. Its URL and headers may hold keys, so no message repeats them.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ureq::http::{HeaderName, HeaderValue, Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::clock;
use crate::config::FeedConfig;
use crate::model::FeedState;

const MAX_REDIRECTS: usize = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub enum Download {
    NotModified,
    New {
        body: Box<dyn Read>,
        etag: Option<String>,
        last_modified: Option<String>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}")]
pub struct RetryAfter {
    status: StatusCode,
    pub delay: Duration,
}

/// The client's own timeout ends only a body that stalls, not one that trickles for ever.
struct Timed<R>(R, Instant);

impl<R: Read> Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if Instant::now() > self.1 {
            return Err(std::io::Error::other("it did not end within the timeout"));
        }
        self.0.read(buffer)
    }
}

fn url(config: &FeedConfig) -> Result<Url> {
    let url = Url::parse(&config.url.as_ref().context("there is no url")?.reveal()?)
        .context("url is not valid")?;
    ensure!(
        ["http", "https"].contains(&url.scheme()),
        "url must start with https:// or http://; for a file, set path"
    );
    Ok(url)
}

fn headers(config: &FeedConfig) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let header = |(name, value): (&String, &crate::config::Secret)| -> Result<_> {
        Ok((name.try_into()?, value.reveal()?.try_into()?))
    };
    config
        .headers
        .iter()
        .map(|pair| header(pair).with_context(|| format!("header {:?}", pair.0)))
        .collect()
}

pub fn validate(config: &FeedConfig) -> Result<()> {
    url(config).and(headers(config)).map(drop)
}

/// Changes with any setting that makes the same download mean other entries.
pub fn fingerprint(config: &FeedConfig) -> Result<u64> {
    let FeedConfig {
        action,
        format,
        column,
        force,
        ..
    } = config;
    Ok(xxhash_rust::xxh3::xxh3_64(
        format!("{} {action:?} {format:?} {column:?} {force}", url(config)?).as_bytes(),
    ))
}

pub fn get(config: &FeedConfig, known: Option<&FeedState>) -> Result<Download> {
    let agent = ureq::Agent::config_builder()
        .user_agent(concat!("bloom-blocklist/", env!("CARGO_PKG_VERSION")))
        .tls_config(
            TlsConfig::builder()
                .root_certs(RootCerts::PlatformVerifier)
                .build(),
        )
        .timeout_global(Some(config.timeout))
        .http_status_as_error(false)
        // Followed below, because the client would take an API key's header along to any host.
        .max_redirects(0)
        .build()
        .new_agent();
    let (first, headers) = (url(config)?, headers(config)?);
    let validators = known.into_iter().flat_map(|state| {
        [
            (header::IF_NONE_MATCH, &state.etag),
            (header::IF_MODIFIED_SINCE, &state.last_modified),
        ]
    });
    let validators: Vec<_> = validators
        .filter_map(|(name, value)| Some((name, value.as_ref()?.parse().ok()?)))
        .collect();

    let (mut url, deadline) = (first.clone(), Instant::now() + config.timeout);
    for _ in 0..=MAX_REDIRECTS {
        let upgraded = url.host() == first.host() && url.port().is_none() && first.port().is_none();
        let own = headers
            .iter()
            .filter(|_| url.origin() == first.origin() || upgraded);
        let request = own
            .chain(&validators)
            .fold(agent.get(url.as_str()), |request, (name, value)| {
                request.header(name, value)
            });
        let response = request.call().map_err(|error| {
            let cause = error.to_string().replace(url.as_str(), "the URL");
            anyhow!(
                "cannot download from {}: {cause}",
                url.host_str().unwrap_or_default()
            )
        })?;
        match (response.status(), text(&response, header::LOCATION)) {
            (StatusCode::OK, _) => {
                let (etag, last_modified) = (
                    text(&response, header::ETAG),
                    text(&response, header::LAST_MODIFIED),
                );
                return Ok(Download::New {
                    etag,
                    last_modified,
                    body: Box::new(Timed(response.into_body().into_reader(), deadline)),
                });
            }
            (StatusCode::NOT_MODIFIED, _) if !validators.is_empty() => {
                return Ok(Download::NotModified);
            }
            (status, Some(location)) if status.is_redirection() => {
                let next = url
                    .join(&location)
                    .context("the server redirects to an invalid URL")?;
                ensure!(
                    next.scheme() == "https" || next.scheme() == url.scheme(),
                    "the server redirects away from HTTPS"
                );
                url = next;
            }
            (status, _) => bail!(RetryAfter {
                status,
                delay: retry_after(&response)
                    .unwrap_or_default()
                    .min(LONGEST_RETRY_AFTER)
            }),
        }
    }
    bail!("the server redirects more than {MAX_REDIRECTS} times")
}

fn text<B>(response: &Response<B>, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let value = text(response, header::RETRY_AFTER)?;
    let seconds = value.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(&value)
            .ok()?;
        u64::try_from(date.as_second())
            .ok()?
            .checked_sub(clock::now())
    });
    seconds.map(Duration::from_secs)
}
