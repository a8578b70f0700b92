//! Fetching a feed over HTTP. Its URL and headers may hold keys, so no message repeats them.

use std::error::Error;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::blocking::Client;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, redirect};
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use crate::clock;
use crate::config::FeedConfig;
use crate::model::FeedState;

const MAX_REDIRECTS: usize = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const PROXY_VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "HTTPS_PROXY",
    "https_proxy",
];

/// A failure that may pass soon: of the network, or one that the server calls its own or temporary.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Unavailable {
    cause: String,
    /// How long the server asked to be left alone.
    pub retry_after: Duration,
}

impl Unavailable {
    fn new(cause: String) -> Self {
        Self {
            cause,
            retry_after: Duration::ZERO,
        }
    }
}

/// What to ask for, with its secrets revealed.
pub(super) struct Request {
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
}

pub(super) enum Response {
    NotModified,
    New(Box<Download>),
}

impl Request {
    pub(super) fn new(config: &FeedConfig) -> Result<Self> {
        let url = config.url.as_ref().context("there is no url")?.reveal()?;
        let url = Url::parse(&url).context("url is not valid")?;
        ensure!(
            ["http", "https"].contains(&url.scheme()),
            "url must start with https:// or http://; for a file, set path"
        );
        let mut headers = HeaderMap::new();
        for (name, secret) in &config.headers {
            let context = || format!("header {name:?}");
            let value = secret.reveal().with_context(context)?;
            headers.append(
                HeaderName::try_from(name).with_context(context)?,
                HeaderValue::try_from(value).with_context(context)?,
            );
        }
        Ok(Self {
            url,
            headers,
            timeout: config.timeout,
        })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn headers_hash(&self) -> u64 {
        let mut hasher = Xxh3::new();
        for (name, value) in &self.headers {
            hasher.update(name.as_ref());
            hasher.update(value.as_bytes());
        }
        hasher.digest()
    }

    /// Asks for the list, or with `known` for any that is newer than that one.
    pub(super) fn send(&self, known: Option<&FeedState>) -> Result<Response> {
        let deadline = Instant::now() + self.timeout;
        let client = client()?;
        let validators = known.map(validators).unwrap_or_default();
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            // A request's own timeout runs on until the end of its body.
            let mut request = client
                .get(url.clone())
                .timeout(deadline.saturating_duration_since(Instant::now()))
                .headers(validators.clone());
            if self.is_same_site(&url) {
                request = request.headers(self.headers.clone());
            }
            let response = request.send().map_err(|error| {
                let host = url.host_str().unwrap_or_default();
                Unavailable::new(format!("cannot download from {host}: {}", describe(&error)))
            })?;
            match (
                response.status(),
                text(response.headers(), header::LOCATION),
            ) {
                (StatusCode::OK, _) => {
                    return Ok(Response::New(Box::new(Download {
                        response,
                        failure: None,
                        ends_line: false,
                    })));
                }
                (StatusCode::NOT_MODIFIED, _) if !validators.is_empty() => {
                    return Ok(Response::NotModified);
                }
                (status, Some(location)) if status.is_redirection() => {
                    url = redirected(&url, &location)?;
                }
                (status, _) => return Err(refusal(status, response.headers())),
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    /// Whether the URL has the feed's own origin, or is that site after a move to HTTPS.
    fn is_same_site(&self, url: &Url) -> bool {
        let has_usual_ports = url.port().is_none() && self.url.port().is_none();
        url.origin() == self.url.origin() || url.host() == self.url.host() && has_usual_ports
    }
}

/// The body of an answer. Reading fails if it ends before its stated length, or takes too long.
pub(super) struct Download {
    response: reqwest::blocking::Response,
    failure: Option<Unavailable>,
    ends_line: bool,
}

impl Download {
    /// The length that the server states, or zero.
    pub(super) fn stated_len(&self) -> u64 {
        self.response.content_length().unwrap_or(0)
    }

    pub(super) fn etag(&self) -> Option<String> {
        text(self.response.headers(), header::ETAG)
    }

    pub(super) fn last_modified(&self) -> Option<String> {
        text(self.response.headers(), header::LAST_MODIFIED)
    }

    /// Whether what has been read ends with a line break.
    pub(super) fn ends_line(&self) -> bool {
        self.ends_line
    }

    /// Whether a cut is sure to be noticed. Otherwise the body ends when the connection does, and
    /// the TLS library does not tell a broken connection from a closed one.
    pub(super) fn has_marked_end(&self) -> bool {
        let headers = self.response.headers();
        headers.contains_key(header::CONTENT_LENGTH)
            || headers.contains_key(header::TRANSFER_ENCODING)
    }

    /// Fails if reading has.
    pub(super) fn check(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone().into()),
            None => Ok(()),
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.response.read(buffer);
        if let Ok(count @ 1..) = outcome {
            self.ends_line = b"\r\n".contains(&buffer[count - 1]);
        }
        if let Err(error) = &outcome {
            let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => describe(error),
                None => error.kind().to_string(),
            };
            self.failure = Some(Unavailable::new(format!("it was cut short: {cause}")));
        }
        outcome
    }
}

fn client() -> Result<Client> {
    // The client would pass over a proxy that it cannot read, and go direct.
    for name in PROXY_VARIABLES {
        let proxy = std::env::var(name).unwrap_or_default();
        ensure!(
            Matcher::builder().all(proxy).build_strict().is_ok(),
            "{name} is not the URL of an HTTP, HTTPS or SOCKS proxy"
        );
    }
    Client::builder()
        .user_agent(concat!("bloom-blocklist/", env!("CARGO_PKG_VERSION")))
        // Redirects are followed here, because the client would take an API key along to any host.
        .redirect(redirect::Policy::none())
        .build()
        .context("cannot set up downloading")
}

/// An error's first cause. The outer ones add nothing but the URL.
fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "it did not end within the timeout".to_owned();
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .last()
        .map_or("the request failed".to_owned(), ToString::to_string)
}

fn validators(state: &FeedState) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in [
        (header::IF_NONE_MATCH, &state.etag),
        (header::IF_MODIFIED_SINCE, &state.last_modified),
    ] {
        if let Some(value) = value.as_ref().and_then(|value| value.parse().ok()) {
            headers.insert(name, value);
        }
    }
    headers
}

fn redirected(url: &Url, location: &str) -> Result<Url> {
    let next = url
        .join(location)
        .context("the server redirects to an invalid URL")?;
    ensure!(
        next.scheme() == "https" || next.scheme() == url.scheme(),
        "the server redirects away from HTTPS"
    );
    Ok(next)
}

fn refusal(status: StatusCode, headers: &HeaderMap) -> anyhow::Error {
    let cause = format!("the server answered {status}");
    let retry_after = retry_after(headers);
    if retry_after.is_none() && !status.is_server_error() {
        return anyhow!(cause);
    }
    anyhow!(Unavailable {
        cause,
        retry_after: retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER),
    })
}

/// The header gives either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = text(headers, header::RETRY_AFTER)?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let parser = jiff::fmt::rfc2822::DateTimeParser::new();
    let date = u64::try_from(parser.parse_timestamp(&value).ok()?.as_second()).ok()?;
    Some(Duration::from_secs(date.checked_sub(clock::now())?))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.to_owned())
}
