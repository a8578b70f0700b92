//! Why a spelling is not an entry.

use crate::escape::quote;

/// One way to be too broad. A file name such as `.env` reads as that too.
pub(super) const TOP_LEVEL_DOMAIN: &str = "a whole top-level domain";

/// What is wrong with a spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than the limit of 16 KiB")]
    TooLong,
    #[error(
        "an IPv4 address is four numbers from 0 to 255, and a host name cannot end in a number"
    )]
    Ipv4,
    #[error("it is not a valid IPv6 address")]
    Ipv6,
    #[error("the prefix length after the slash must be a number from 0 to {0}")]
    PrefixLength(u8),
    #[error("the netmask is not a run of ones followed by zeros")]
    Netmask,
    #[error("a network is an address, a slash and a number alone; for a URL, write its scheme")]
    MistypedNetwork,
    #[error("the range ends before it starts")]
    BackwardRange,
    #[error("the range mixes IPv4 and IPv6")]
    MixedRange,
    #[error("\"=\" marks an exact path, and cannot precede an address")]
    ExactAddress,
    #[error("the port is not a number from 0 to 65535")]
    Port,
    #[error("the URL has no host")]
    NoHost,
    #[error("a host needs a dot or a scheme, and a path starts with \"/\"")]
    NoDot,
    #[error("it looks like a mail address; write the host alone, or a URL with its scheme")]
    MailAddress,
    #[error("the host has an empty label")]
    EmptyLabel,
    #[error("the host is longer than {0} bytes")]
    LongHost(usize),
    #[error("a host cannot contain {0:?}")]
    HostCharacter(char),
    #[error("the host is not a valid international domain name")]
    Idna,
    #[error(
        "\"*\" can only start a host (*.example.com), end a path (/admin/*), or be part of a pattern (**/.env, **/*.php)"
    )]
    Glob,
    #[error("it contains a space or a control character; in a path, write a space as %20")]
    Space,
    #[error("the token is empty")]
    EmptyToken,
    #[error("\"token-sha256:\" must be followed by 64 hexadecimal digits")]
    TokenHash,
    #[error(
        "a pattern is \"**/\" and then either whole segments (**/.git/config) or \"*\" and the end of one (**/*.php)"
    )]
    Pattern,
    #[error("a pattern can have at most 16 segments, or an ending of 63 bytes")]
    LongPattern,
    #[error("a country is its two-letter code, as in country:CN")]
    Country,
    #[error("the code of the United Kingdom is GB")]
    CountryUk,
    #[error("an ASN is a number from 1 to 4294967295")]
    Asn,
    #[error("an agent needs a letter or a digit")]
    EmptyAgent,
    #[error("an agent can be at most 256 bytes long")]
    LongAgent,
    #[error("an agent must be UTF-8, with no double quote or control character")]
    AgentCharacter,
    #[error("an agent cannot have \" #\" in it, which starts a comment in a list")]
    AgentComment,
    #[error("it is too broad ({0}); if that is meant, use --force, or set force to true")]
    TooBroad(&'static str),
}

/// A spelling that is no entry, safely quoted, and why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid entry {quoted}: {cause}{advice}")]
pub struct EntryError {
    quoted: String,
    pub cause: Cause,
    advice: String,
}

impl EntryError {
    /// Keeps only as much of the text as a message shows.
    #[cold]
    pub fn new(text: &[u8], cause: Cause) -> Self {
        let mut advice = String::new();
        if cause == Cause::TooBroad(TOP_LEVEL_DOMAIN) && matches!(text, [b'*' | b'.', ..]) {
            advice = format!(
                "; for files of that name at any depth, write {}",
                quote(&[b"**/", text].concat())
            );
        }
        Self {
            quoted: quote(text),
            cause,
            advice,
        }
    }
}
