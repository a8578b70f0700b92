//! Lists of agents, ASNs, countries and patterns.

use bloom_blocklist::list::{Kind, Options};
use bloom_blocklist_core::entry::Parsed;
use itertools::Itertools;

use super::support::*;

fn of_kind(kind: Kind) -> Options {
    Options {
        kinds: vec![kind],
        ..Options::default()
    }
}

/// The text gives these entries, whatever its line ends are.
#[track_caller]
fn assert_reads(kind: Kind, text: &str, expected: &[&str]) {
    for line_end in ["\n", "\r\n"] {
        let text = text.replace('\n', line_end);
        let found = read(text.as_bytes(), &of_kind(kind));
        assert_eq!(found.unwrap().entries, expected, "{text}");
    }
}

#[test]
fn agents_are_read_as_published() {
    for text in [
        "# bots\nAlpha\\ Bot/1\\.0\nbeta.example # why\n",
        "User-Agent\n\"Alpha Bot/1.0\"\nbeta.example\n",
        "Our bots\nname,user_agent,action\na,Alpha Bot/1.0,block\nb,beta.example,\nc,Good,allow\n",
        r#"{"Alpha Bot/1.0": {"operator": "Alpha"}, "beta.example": {}}"#,
        r#"["Alpha\u00a0Bot/1.0", "beta.example"]"#,
        r#"{"meta": {"page": 1}, "data": [{"ua": "Alpha Bot/1.0"}, {"ua": "beta.example"}]}"#,
        "User-agent: Alpha Bot/1.0\nuser-agent: beta.example\nDisallow: /\n",
        "agent:Alpha Bot/1.0 # why\nagent:beta.example\nhost.example\n",
        "\"~Alpha\\ Bot/1\\.0\" 1;\n~*Beta.Example 1;\n",
    ] {
        let expected = ["agent:Alpha Bot/1.0", "agent:beta.example"];
        assert_reads(Kind::Agent, text, &expected);
    }
}

#[test]
fn a_robots_txt_gives_only_those_that_it_shuts_out() {
    let text = "User-agent: *\nUser-agent: Bad\nDisallow: /\n\
        User-agent: Welcome\nDisallow:\n\
        User-agent: Fenced\nDisallow: /private\n\
        User-agent: Partly\nDisallow: /\nAllow: /blog\n\
        User-agent: Slow\nCrawl-delay: 9\nUser-agent: Worse\nDisallow: / # all\n\
        Sitemap: https://a.example/map.xml\nUser-agent: Cut\n";
    assert_reads(Kind::Agent, text, &["agent:Bad", "agent:Worse"]);
}

#[test]
fn a_graded_map_gives_its_worst_agents_and_its_referrers() {
    let text = r#"
map $http_user_agent $bad_bot {
    default 0;
    "~*(?:\b)Slowed(?:\b)" 2;
    "~*(?:\b)Black\ Hole(?:\b)" 3;
    "~(Alpha|Beta)" 3;
    "~*^Anchored" 3;
    Exact 3;
    "~*(?:\b)Googlebot(?:\b)" 0;
    "~*(?:\b)Lynx(?:\b)" 1;
}
map $http_referer $bad_words { default 0; include words.conf; }
map $http_referer $bad_referer { hostnames; "~*(?:\b)spam\.example(?:\b)" 1; }
geo $validate_client { 192.0.2.1 1; }
map $bad_bot $limit { 2 $binary_remote_addr; }
"#;
    let agents = ["agent:Alpha", "agent:Beta", "agent:black hole"];
    assert_reads(Kind::Agent, text, &agents);
    assert_reads(Kind::Url, text, &[".spam.example"]);
}

#[test]
fn asns_and_countries_are_read_as_published() {
    for text in [
        "{\"asn\":64496,\"domain\":\"a.example\",\"cc\":\"US\"}\n{\"asn\":64497}\n{\"type\":\"metadata\",\"records\":2}\n",
        "ASN,Entity\n64496,\"Alpha, FR\"\n\"64497\", \"Beta, NL\"\n",
        "name;AS number\nAlpha;AS64496\nBeta;64497\n",
        "64496,Alpha\n64497 # Beta\n",
        "AS64496 ; US | Alpha\nas64497 Beta Ltd\n",
        "AS64496, AS64497\n",
        "[64496, \"AS64497\"]",
    ] {
        assert_reads(Kind::Asn, text, &["asn:64496", "asn:64497"]);
    }
    for text in [
        "cn\nRU # why\n",
        "CN RU\n",
        "country\nCN China\ncountry:RU\n",
        "country,code\nChina,CN\nRussia,RU\n",
        r#"[{"country_code": "CN", "country": "China"}, {"country": "RU"}]"#,
    ] {
        assert_reads(Kind::Country, text, &["country:CN", "country:RU"]);
    }
}

#[test]
fn what_only_looks_like_such_a_list_is_refused() {
    for (kind, text, cause) in [
        (Kind::Asn, "404 Not Found\n", "no entries"),
        (Kind::Asn, "64496,64497\n", "a line of its own"),
        (Kind::Country, "No data available\n", "no entries"),
        (Kind::Agent, r#"{"error": {"code": 429}}"#, "error report"),
        (Kind::Agent, r#"{"Alpha": {}, "Be"#, "bad JSON"),
        (Kind::Agent, "192.0.2.1\n192.0.2.2\n", "kind address"),
        (Kind::Agent, "Mozilla\n", "ordinary browsers"),
        (Kind::Agent, "Alpha,2027\nBeta,2026\n", "set column"),
        (
            Kind::Agent,
            "map $http_user_agent $device { ~iPad tablet; }",
            "neither a yes nor a no",
        ),
        (
            Kind::Agent,
            "map $http_user_agent $a { ~A 1; }\nmap $http_user_agent $b { ~B 1; }",
            "two map blocks",
        ),
    ] {
        assert_refused(text.as_bytes(), &of_kind(kind), cause);
    }
}

#[test]
fn an_asn_beside_an_address_is_not_taken_for_the_entry() {
    for text in [
        "AS64496,192.0.2.1\n",
        "192.0.2.1,AS64496\n",
        "asn,ip\nAS64496,192.0.2.1\n",
    ] {
        assert_eq!(entries(text), ["192.0.2.1"], "{text}");
    }
    assert_refused(&b"AS64496 192.0.2.1\n"[..], &Options::default(), "kind");
}

#[test]
fn what_list_prints_reads_back() {
    let pieces = [
        "Bot",
        " ",
        ", ",
        ";",
        "|",
        "#",
        "!",
        "//",
        "(.)",
        "[.]",
        "\\",
        "'",
        " 1;",
        "{",
        "allow",
        "192.0.2.1",
        ":192.0.2.1-192.0.2.9",
        "/a",
        "\u{e9}",
        "\u{a0}",
        ",ip",
    ];
    let others = [
        "**/.env",
        "**/*.php",
        "**/a,b;c",
        "asn:64496",
        "country:CN",
        "a.example",
    ];
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..2000 {
        let mut spellings = Vec::new();
        for _ in 0..random.usize(1..4) {
            let text = (0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]);
            spellings.push(format!("agent:{}", text.collect::<String>()));
        }
        let other_count = random.usize(..3);
        spellings.extend(random.choose_multiple(others.map(str::to_owned), other_count));
        let mut printed = Vec::new();
        for spelling in spellings {
            if let Ok(parsed) = Parsed::new(spelling.as_bytes()) {
                parsed.for_each(|entry| printed.push(entry.to_string()));
            }
        }
        let printed = printed.into_iter().sorted().dedup().collect_vec();
        assert_eq!(entries(&printed.join("\n")), printed);
    }
}
