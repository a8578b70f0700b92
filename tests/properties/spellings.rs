//! What the commands print can be given to them again, alone or as a list.

use bloom_blocklist_core::entry::Parsed;

#[test]
fn a_canonical_spelling_reads_back_as_the_same_entry() {
    let pieces = [
        "http://", "=", "*.", ".", "/", "/", "/", "?", "&", "=", "*", "%2f", "%2A", "%3D", "%25",
        "%", "+", "..", "#", ":", "@", "[::1]", "a", "B.c", "é", "7", "24", "1.2.3.4", "::", "-",
        "%00", "%0a", " ", "token", ",", ";", "[.]", "(.)", "'",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    let rounds = match std::env::var_os("TEST_LONG") {
        Some(_) => 6_000_000,
        None => 300_000,
    };
    for _ in 0..rounds {
        let spelling: String = (0..rng.usize(1..9))
            .map(|_| pieces[rng.usize(..pieces.len())])
            .collect();
        let Ok(parsed) = Parsed::new(spelling.as_bytes()) else {
            continue;
        };
        parsed.for_each(|entry| {
            let text = entry.to_string();
            assert!(
                text.bytes()
                    .all(|byte| byte.is_ascii_graphic() && byte != b'"'),
                "{spelling:?} gave {text:?}"
            );
            let again = Parsed::new(text.as_bytes())
                .unwrap_or_else(|error| panic!("{spelling:?}: {error}"));
            again.for_each(|again| {
                assert_eq!(again.to_key(), entry.to_key(), "{spelling:?} gave {text:?}")
            });
            assert_eq!(
                crate::lists::entries(&format!("{text}\n{text}\n")),
                [text],
                "as a list, from {spelling:?}"
            );
            valid += 1;
        });
    }
    assert!(valid > 10_000, "only {valid} spellings were entries");
}
