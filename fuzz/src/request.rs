#![no_main]

use std::sync::LazyLock;

use bloom_blocklist_core::entry::{Entry, Parsed, RawUrl, RequestUrl};
use bloom_blocklist_core::map::{Probes, Scratch, Subject, Verdict};
use bloom_blocklist_fuzz::ENTRIES;

static MAP: LazyLock<
    bloom_blocklist_core::map::MapWriter<std::sync::Arc<[std::sync::atomic::AtomicU64]>>,
> = LazyLock::new(bloom_blocklist_fuzz::map);

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let subject = Subject {
        url: RawUrl::split(text),
        ..Subject::default()
    };
    let scratch = &mut Scratch::default();
    let verdict = MAP
        .map()
        .check(&subject, 0, scratch, &mut Probes::default())
        .unwrap();
    let (explained, matches) = MAP.map().explain(&subject, 0, scratch).unwrap();
    assert_eq!(verdict, explained);
    assert!(
        matches
            .iter()
            .all(|found| ENTRIES.contains(&&*found.entry(&subject)))
    );

    // A request's quick reading of a path agrees with an entry's thorough one.
    if let Ok(Parsed::Url(url)) = Parsed::new(text)
        && let Some(raw) = subject.url
        && text.trim_ascii() == text
        && !text.contains(&b'*')
        && !text.starts_with(b"=")
    {
        let url = url.as_url();
        let request = RequestUrl::new(raw, false);
        assert_eq!(
            request.paths().next(),
            Some(url.path),
            "{}",
            Entry::Url(url)
        );
        assert!(
            url.path.split(|&byte| byte == b'/').nth(1) != Some(b"admin")
                || matches!(verdict, Verdict::Blocked(_))
        );
    }
});
