//! The JSON of Kafka records.

use std::time::Duration;

use bloom_blocklist::model::Action;
use bloom_blocklist::record::{ChangeRecord, StateRecord};

const SENT: Duration = Duration::from_millis(1_000_500);

#[test]
fn a_ttl_counts_from_the_timestamp_and_is_rounded_up() {
    let expires = |value: &str| {
        StateRecord::parse(b"203.0.113.7", value.as_bytes(), SENT)
            .unwrap()
            .terms
            .expires
    };
    assert_eq!(expires("{}"), None);
    assert_eq!(expires(r#"{"ttl": 60}"#), Some(1061));
    assert_eq!(expires(r#"{"ttl": null}"#), None);
    // Records that are already in topics must keep their meaning: here, a month.
    assert_eq!(expires(r#"{"ttl": "1M"}"#), Some(1001 + 2_630_016));
    assert_eq!(
        expires(r#"{"ttl": "90m", "meta": {"any": [null]}}"#),
        Some(6401)
    );
    assert_eq!(
        expires(r#"{"expires": "2030-01-01T01:00:00+01:00"}"#),
        Some(1_893_456_000)
    );
    assert_eq!(expires(r#"{"expires": "1960-01-01T00:00:00Z"}"#), Some(0));
    assert!(expires(r#"{"ttl": 1e18}"#) > Some(1 << 37));
}

#[test]
fn a_group_holds_its_entries_and_not_its_key() {
    let record = StateRecord::parse(
        b"203.0.113.7",
        br#"{"entries": ["/b", "/a/", "/b"], "action": "allow"}"#,
        SENT,
    )
    .unwrap();
    assert_eq!(
        record
            .entries
            .entries()
            .map(|entry| entry.to_string())
            .collect::<Vec<_>>(),
        ["/a", "/b"]
    );
    assert_eq!(record.terms.action, Action::Allow);
}

#[test]
fn each_fault_is_named() {
    let deep = format!(r#"{{"ttl": {}"#, "[".repeat(100_000));
    for (key, value, cause) in [
        ("203.0.113.7", "", "empty"),
        ("203.0.113.7", "[]", "not a JSON object"),
        ("203.0.113.7", "null", "not a JSON object"),
        ("203.0.113.7", "{} {}", "trailing"),
        (
            "203.0.113.7",
            r#"{"acton": "allow"}"#,
            "unknown field `acton`",
        ),
        (
            "203.0.113.7",
            r#"{"action": "allow", "action": "block"}"#,
            "duplicate field",
        ),
        ("203.0.113.7", r#"{"action": "alow"}"#, "unknown variant"),
        ("/a", r#"{"action": "trust"}"#, "can be trusted"),
        (
            "",
            r#"{"add": ["/a"], "action": "trust"}"#,
            "can be trusted",
        ),
        ("203.0.113.7", r#"{"ttl": -1}"#, "above zero"),
        ("203.0.113.7", r#"{"ttl": "soon"}"#, "not a duration"),
        (
            "203.0.113.7",
            r#"{"ttl": 1, "expires": "2030-01-01T00:00:00Z"}"#,
            "not both",
        ),
        ("203.0.113.7", r#"{"expires": "tomorrow"}"#, "RFC 3339"),
        ("203.0.113.7", r#"{"add": ["/a"]}"#, "without a key"),
        ("203.0.113.7", &deep, "invalid type"),
        ("incident", "{}", "needs a dot"),
        (
            "incident",
            r#"{"entries": ["/a", "0.0.0.0/0"]}"#,
            "too broad",
        ),
        ("incident", r#"{"entries": "token:SECRET"}"#, "invalid type"),
        ("", "{}", "needs \"add\" or \"remove\""),
        ("", r#"{"entries": ["/a"]}"#, "with a key"),
        ("", r#"{"add": ["/a"], "remove": ["1.2.3"]}"#, "\"1.2.3\""),
    ] {
        let error = match key {
            "" => ChangeRecord::parse(value.as_bytes(), SENT).err(),
            key => StateRecord::parse(key.as_bytes(), value.as_bytes(), SENT).err(),
        };
        let message = format!(
            "{:#}",
            error.unwrap_or_else(|| panic!("{value} was accepted"))
        );
        assert!(
            message.contains(cause) && !message.contains("SECRET"),
            "{value:.80}: {message}"
        );
    }
}
