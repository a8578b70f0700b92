#![no_main]

use std::sync::LazyLock;

use bloom_blocklist::entry::{Entry, Parsed, RequestUrl, UrlBuffers};
use bloom_blocklist::map::{Probes, Subject, Verdict};
use bloom_blocklist_fuzz::ENTRIES;

static MAP: LazyLock<bloom_blocklist::map::MapWriter<std::sync::Arc<[std::sync::atomic::AtomicU64]>>> =
    LazyLock::new(bloom_blocklist_fuzz::map);

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let (subject, buffers) =
        (Subject { url: RequestUrl::split(text), ..Subject::default() }, &mut UrlBuffers::default());
    let verdict = MAP.map().check(&subject, 0, buffers, &mut Probes::default()).unwrap();
    let (explained, matches) = MAP.map().explain(&subject, 0, buffers).unwrap();
    assert_eq!(verdict, explained);
    assert!(matches.iter().all(|found| ENTRIES.contains(&&*found.entry(&subject))));

    // A request's quick reading of a path agrees with an entry's thorough one.
    if let (Ok(Parsed::Url(url)), Some((host, target))) = (Parsed::new(text), subject.url)
        && text.trim_ascii() == text
        && !text.contains(&b'*')
        && !text.starts_with(b"=")
    {
        let url = url.as_url();
        assert_eq!(RequestUrl::new(host, target, buffers).readings()[0], url.path, "{}", Entry::Url(url));
        assert!(url.segments().next() != Some(b"/admin") || matches!(verdict, Verdict::Blocked(_)));
    }
});
