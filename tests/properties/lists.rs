//! Every format of list, and the ways to misread one.

use std::io::Write;

use bloom_blocklist::list::{self, Format, Options};
use itertools::Itertools;

fn read_with(input: &[u8], options: Options) -> Result<(Vec<String>, Vec<String>), String> {
    let (mut entries, mut skipped) = (Vec::new(), Vec::new());
    let mut take = |_: &[u8], parsed: &bloom_blocklist_core::entry::Parsed| {
        parsed.for_each(|entry| entries.push(entry.to_string()))
    };
    list::read(input, &options, &mut take, &mut |skip| {
        skipped.push(skip.to_string())
    })
    .map_err(|error| format!("{error:#}"))?;
    Ok((entries.into_iter().sorted().dedup().collect(), skipped))
}

pub fn entries(text: &str) -> Vec<String> {
    read_with(
        text.as_bytes(),
        Options {
            force: true,
            ..Options::default()
        },
    )
    .unwrap_or_else(|error| panic!("{error}: {text}"))
    .0
}

/// A file, and its entries in order with spaces between.
const FORMATS: &[(&str, &str)] = &[
    (
        "# a\n; b\n! c\n// d\n203.0.113.7\n203.0.113.8 # why\n203.0.113.9;SBL1\n198.51.100.0/24 ; SBL2\n192.0.2.1\t10\n",
        "192.0.2.1 198.51.100.0/24 203.0.113.7 203.0.113.8 203.0.113.9",
    ),
    (
        "203.0.113.7 # see, other.example\n203.0.113.8 # also, more.example\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "203.0.113.7#4#2#Malicious Host#US\n203.0.113.8#4#2#Scanning Host#DE\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "203.0.113.7 scanner.example\n203.0.113.8 other.example\n127.0.0.1 3\n",
        "127.0.0.1 203.0.113.7 203.0.113.8",
    ),
    (
        "[2001:db8::1]:443\n2001:db8:1::/48\n",
        "2001:db8:1::/48 2001:db8::1",
    ),
    (
        "203.0.113.0 - 203.0.113.3\n198.51.100.0 255.255.255.0\n192.0.2.0 192.0.2.255\n",
        "192.0.2.0/24 198.51.100.0/24 203.0.113.0/30",
    ),
    (
        "#\n# Start\tEnd\nStart\tEnd\tNetmask\tAttacks\tName\tCountry\temail\n203.000.113.000\t203.000.113.255\t24\t9\tX\tUS\tabuse@isp.example\n",
        "203.0.113.0/24",
    ),
    (
        "203.0.113.0\t203.0.113.255\t24\t9\tisp.example\n192.0.2.0\t192.0.2.255\t24\t9\tother.example\n",
        "192.0.2.0/24 203.0.113.0/24",
    ),
    (
        "a: b #4; c:203.0.113.0-203.0.113.3\nhost.example:192.0.2.1-192.0.2.1\n10.1.1.1 lab:192.0.2.4-192.0.2.5\n# off:192.0.2.8-192.0.2.9\n",
        "192.0.2.1 192.0.2.4/31 203.0.113.0/30",
    ),
    (
        "203.000.113.000 - 203.000.113.003 , 000 , bad\n192.000.002.000 - 192.000.002.255 , 200 , good\n",
        "203.0.113.0/30",
    ),
    (
        "127.0.0.1 localhost\n::1 ip6-localhost\nfe80::1%lo0 localhost\n255.255.255.255 broadcasthost\n0.0.0.0 0.0.0.0\n0.0.0.0 a.example b.example # c.example\n127.0.0.1\td.example\n192.168.1.5 nas.example\n",
        "a.example b.example d.example",
    ),
    ("*.a.example\n.b.example\n", "*.a.example .b.example"),
    (
        "[Adblock Plus 2.0]\n! Title: x\n||a.example^\n||203.0.113.7^\n@@||b.example^\n||b.example^\n||c.example^$third-party\n||d.example/ads\ne.example##.ad\n/banner/\nf.example\n",
        ".a.example http://203.0.113.7/",
    ),
    (
        "a.example\nb.example\nc.example\nd.example\ne.example\nf.example\ng.example##.ad\n@@||h.example^\n",
        "a.example b.example c.example d.example e.example f.example",
    ),
    (
        "id,url,link,reporter\n1,\"http://a.example/x,y\",https://pub.example/1/,who\n",
        "a.example/x%2Cy",
    ),
    (
        "# id,dateadded,url,tags,urlhaus_link\n\"1\",\"2027-01-01\",\"http://a.example/i\",\"x.exe\",\"https://pub.example/1/\"\n# END\n",
        "a.example/i",
    ),
    (
        "1,http://a.example/i,https://pub.example/1/\n2,http://b.example/j,https://pub.example/2/\n",
        "a.example/i b.example/j",
    ),
    (
        "\"seen\",\"dst_ip\",\"dst_port\",\"malware\"\n\"2027-01-01 10:00:00\",\"203.0.113.7\",\"443\",\"win.bot\"\n",
        "203.0.113.7",
    ),
    (
        "note;ip\nfirst;203.0.113.7\n;203.0.113.8\n;\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "start_ip,end_ip,country\n198.51.0.1,198.51.0.2,XX\n",
        "198.51.0.1 198.51.0.2",
    ),
    (
        "ip,action\n203.0.113.7,block\n203.0.113.8,allow\n",
        "203.0.113.7",
    ),
    (
        "note,ip\n\"two\nlines, 192.0.2.9,\nor three\",203.0.113.7\n\"unclosed,192.0.2.1\nfine,203.0.113.8\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "http://a.example/x,y\nhttp://b.example/z\nhttp://c.example/p;q\n",
        "a.example/x%2Cy b.example/z c.example/p%3Bq",
    ),
    (
        "{\"cidr\":\"203.0.113.0/24\",\"sblid\":\"SBL1\"}\n{\"cidr\":\"2001:db8::/32\"}\n{broken\n{\"type\":\"metadata\",\"terms\":\"https://pub.example/\"}\n",
        "2001:db8::/32 203.0.113.0/24",
    ),
    (
        "{\"syncToken\":\"1\",\"version\":\"1.2.3.4\",\"prefixes\":[\n{\"ip_prefix\":\"203.0.113.0/24\",\"network_border_group\":\"eu-1\"}\n],\"ipv6_prefixes\":[{\"ipv6Prefix\":\"2001:db8::/32\"}]}",
        "2001:db8::/32 203.0.113.0/24",
    ),
    (
        "{\"success\":true,\"errors\":[],\"values\":[{\"properties\":{\"addressPrefixes\":[\"203.0.113.0/24\"],\"networkFeatures\":[\"API\"]}}],\"hooks\":[\"192.0.2.1\"],\"domains\":[\"pub.example\"]}",
        "192.0.2.1 203.0.113.0/24",
    ),
    (
        "{\"deny\":[\"203.0.113.7\"],\"allow\":[\"192.0.2.1\"],\"rules\":[{\"ips\":[\"192.0.2.2\"],\"action\":\"allow\"},{\"ip\":\"192.0.2.3\",\"whitelisted\":true}]}",
        "203.0.113.7",
    ),
    (
        "[\"203.0.113.7\", \"a.example/x\"]",
        "203.0.113.7 a.example/x",
    ),
    (
        "ExitNode FE39\nPublished 2027-01-01 13:07:19\nLastStatus 2027-01-01 08:00:00\nExitAddress 203.0.113.7 2027-01-01 08:10:51\n",
        "203.0.113.7",
    ),
    (
        "create bad hash:net family inet\nadd bad 203.0.113.0/30 timeout 60\nadd bad 203.0.113.1 nomatch\nadd bad 192.0.2.1,tcp:80\nadd whitelist 192.0.2.2\n",
        "192.0.2.1 203.0.113.0 203.0.113.2/31",
    ),
    (
        "allow 203.0.113.1;\ndeny 203.0.113.0/30; # why\ndeny 192.0.2.1; deny 192.0.2.2;\nallow 192.0.2.1;\ndeny all;\n",
        "192.0.2.1 192.0.2.2 203.0.113.0 203.0.113.2/31",
    ),
    (
        "map $remote_addr $m {\n 192.0.2.1 1;\n \"~a{2};#\" 1;\n}\ngeo $bad\n{\n default 0;\n proxy 192.0.2.2;\n 203.0.113.0/30 1;\n 203.0.113.1 0;\n 192.0.2.3 \"\";\n 198.51.100.1 0;\n 198.51.100.1 2;\n}\ngeo $trusted { 192.0.2.4 1; }\n",
        "198.51.100.1 203.0.113.0 203.0.113.2/31",
    ),
    (
        "203.0.113.7 1;\n203.0.113.8 0;\n192.0.2.0-192.0.2.3 1;\n",
        "192.0.2.0/30 203.0.113.7",
    ),
    (
        "203.0.113.7\n203.0.113.8 allow\nallow 203.0.113.9\n203.0.113.10\n203.0.113.11 0;\n",
        "203.0.113.10 203.0.113.7",
    ),
    (
        "hxxps://evil[.]example/kit\n203[.]0[.]113[.]7\nhxxp[://]b(.)example\n",
        "203.0.113.7 b.example evil.example/kit",
    ),
    (
        "203.0.113.1,office,allow\n203.0.113.2,scanner,block\n203.0.113.3 ; do not allow\n",
        "203.0.113.2 203.0.113.3",
    ),
    (
        "ip,allowed\n203.0.113.1,true\n203.0.113.2,false\n",
        "203.0.113.2",
    ),
    (
        "{\"203.0.113.1\":{\"action\":\"allow\"},\"203.0.113.2\":false,\"203.0.113.3\":{\"hits\":9}}",
        "203.0.113.3",
    ),
    ("network,prefix\n203.0.113.0,24\n", "203.0.113.0/24"),
    (
        "[{\"ip\":\"203.0.113.0\",\"prefix\":24},{\"ip\":\"192.0.2.0\",\"netmask\":\"255.255.255.0\"}]",
        "192.0.2.0/24 203.0.113.0/24",
    ),
    (
        "198.51.100.0 /25\n203.0.113.40 - 50\n192.0.2.1 - spam\na.example,b.example\n192.0.2.2\n192.0.2.3\n",
        "192.0.2.1 192.0.2.2 192.0.2.3 198.51.100.0/25",
    ),
    ("! Title: x\n/banner/ads\na.example/ads/*\n", ""),
    (
        "add a 203.0.113.0/24\nadd b 203.0.113.0/25 nomatch\n",
        "203.0.113.0/24",
    ),
    (
        "deny 192.0.2.1;\nallow all;\ndeny 192.0.2.2;\n",
        "192.0.2.1",
    ),
    (
        "# \"seen\",\"id\",\"ioc_value\",\"malware\"\n\"2027\", \"1\", \"http://a.example/a,b\", \"win.bot\"\n",
        "a.example/a%2Cb",
    ),
];

#[test]
fn a_list_of_allows_never_turns_a_block_into_one() {
    for text in [
        "allow 198.51.100.7;\ndeny 203.0.113.0/24;\n",
        "ip,action\n198.51.100.7,allow\n203.0.113.7,deny\n",
        "{\"allow\":[\"198.51.100.7\"],\"deny\":[\"203.0.113.7\"]}",
        "geo $trusted {\n198.51.100.7 1;\n203.0.113.7 0;\n}\n",
    ] {
        let options = Options {
            action: bloom_blocklist::model::Action::Allow,
            ..Options::default()
        };
        assert_eq!(
            read_with(text.as_bytes(), options).unwrap().0,
            ["198.51.100.7"],
            "{text}"
        );
    }
}

#[test]
fn a_token_is_its_whole_line_or_its_cell() {
    assert_eq!(
        entries("entry,note\ntoken:A,first\ntoken:B,second\n"),
        entries("token:A\ntoken:B\n")
    );
    assert_eq!(entries("token:Bot (a, b)\ntoken:Bot (a, c)\n").len(), 2);
}

#[test]
fn repeated_lines_do_not_multiply_the_work_of_exceptions() {
    let holes: String = (0..200)
        .map(|number| format!("allow 11.{number}.0.1;\n"))
        .collect();
    let taken = |repeats| {
        list::read(
            (holes.clone() + &"deny 11.0.0.0/8;\n".repeat(repeats)).as_bytes(),
            &Options::default(),
            &mut |_, _| {},
            &mut |_| {},
        )
        .unwrap()
        .taken
    };
    assert_eq!(taken(200), taken(1));
}

#[test]
fn every_format_is_recognised_and_read() {
    let misread = FORMATS.iter().filter_map(|(text, expected)| {
        let found =
            read_with(text.as_bytes(), Options::default()).map(|(entries, _)| entries.join(" "));
        (found.as_deref() != Ok(expected)).then(|| format!("{text}gave {found:?}\n"))
    });
    assert_eq!(misread.inspect(|case| println!("{case}")).count(), 0);
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let mut misread = 0;
    for (text, _) in FORMATS {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(to_bytes)
                .collect_vec()
        };
        let is_json = text.starts_with('{') || text.starts_with("[\"") || text.starts_with("[{");
        let mut variants = vec![
            ("CRLF", text.replace('\n', "\r\n").into_bytes()),
            ("CR", text.replace('\n', "\r").into_bytes()),
            ("a byte-order mark", format!("\u{feff}{text}").into_bytes()),
            ("UTF-16LE", utf16(u16::to_le_bytes)),
            ("UTF-16BE", utf16(u16::to_be_bytes)),
            ("gzip", gzip(text)),
            (
                "blank rows and spaces",
                format!("\n{}", text.replace('\n', " \n\n  ")).into_bytes(),
            ),
            ("no last newline", text.trim_end().into()),
        ];
        if !is_json {
            variants.push((
                "a title",
                format!("Our blocklist for January\n\n{text}").into_bytes(),
            ));
            variants.push((
                "no-break spaces",
                text.replace('\n', "\u{a0}\n").into_bytes(),
            ));
        }
        let clean = read_with(text.as_bytes(), Options::default()).map(|(entries, _)| entries);
        let lower = |entries: Vec<String>| {
            entries
                .iter()
                .map(|entry| entry.to_lowercase())
                .collect_vec()
        };
        let upper = read_with(text.to_uppercase().as_bytes(), Options::default())
            .map(|(entries, _)| lower(entries));
        let results = variants.iter().map(|(name, bytes)| {
            (
                *name,
                read_with(bytes, Options::default()).map(|(entries, _)| entries),
                clean.clone(),
            )
        });
        for (name, found, expected) in
            results.chain((!is_json).then(|| ("upper case", upper, clean.clone().map(lower))))
        {
            if found != expected {
                println!("with {name}:\n{text}gave {found:?}\n");
                misread += 1;
            }
        }
    }
    assert_eq!(misread, 0);
}

#[test]
fn a_doubt_names_the_setting_that_settles_it() {
    let column = |column: &str| Options {
        column: Some(column.into()),
        ..Options::default()
    };
    let format = |format| Options {
        format: Some(format),
        ..Options::default()
    };
    for (text, setting, options, expected) in [
        (
            "src_ip,dst_ip\n192.0.2.1,203.0.113.7\n",
            "column",
            column("DST_IP"),
            "203.0.113.7",
        ),
        (
            "192.0.2.1 203.0.113.7\n",
            "format",
            column("2"),
            "203.0.113.7",
        ),
        (
            "ip,domain\n192.0.2.1,a.example\n",
            "column",
            column("2"),
            "a.example",
        ),
        (
            "sha256,reference\nab12,https://pub.example/1\n",
            "column",
            column("reference"),
            "pub.example/1",
        ),
        (
            "[{\"ip\":\"203.0.113.7\",\"reporter_ip\":\"192.0.2.1\"}]",
            "column",
            column("ip"),
            "203.0.113.7",
        ),
        (
            "[{\"url\":\"http://a.example/x\"}]",
            "column",
            column("url"),
            "a.example/x",
        ),
        (
            "http://a.example/x,bad\nhttp://b.example/y,worse\n",
            "format",
            format(Format::Csv),
            "a.example/x b.example/y",
        ),
        (
            "10.0.0.1 a.example\n10.0.0.1 b.example\n",
            "format",
            format(Format::Hosts),
            "a.example b.example",
        ),
        (
            "198.51.100.0 198.51.255.255\n198.18.0.0 198.20.0.0\n",
            "format",
            format(Format::Ranges),
            "198.18.0.0/15 198.20.0.0 198.51.100.0/22 198.51.104.0/21 198.51.112.0/20 198.51.128.0/17",
        ),
        (
            "geo $allowed {\n192.0.2.1 1;\n}\n",
            "format",
            format(Format::Nginx),
            "192.0.2.1",
        ),
    ] {
        let message = read_with(text.as_bytes(), Options::default())
            .map_or_else(|error| error, |(_, skipped)| skipped.join("\n"));
        assert!(
            message.contains(&format!("set {setting}")),
            "{text}gave {message:?}"
        );
        assert_eq!(
            read_with(text.as_bytes(), options).unwrap().0.join(" "),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_bad_line_is_shown_with_its_number_and_the_rest_loads() {
    let text = format!(
        "203.0.113.7\r\n\r\n203.0.113.256\r\n0.0.0.0/0\r\n{}\r\n\x1b[2J\r\n203.0.113.8\r\n",
        "x".repeat(3 << 20)
    );
    let (entries, skipped) = read_with(text.as_bytes(), Options::default()).unwrap();
    assert_eq!(entries, ["203.0.113.7", "203.0.113.8"]);
    assert_eq!(
        skipped.iter().map(|line| &line[..7]).collect_vec(),
        ["line 3:", "line 4:", "line 5:", "line 6:"]
    );
    assert!(
        skipped[1].contains("too broad")
            && skipped
                .iter()
                .all(|line| line.len() < 300 && !line.contains('\x1b'))
    );
}

#[test]
fn what_is_no_list_is_refused_whole() {
    let small = Options {
        max_size: 1000,
        ..Options::default()
    };
    for (input, options, cause) in [
        (
            "\n<!DOCTYPE html>\n<p>\n203.0.113.7\n</p>".to_owned(),
            Options::default(),
            "web page",
        ),
        (
            "{\"error\":\"rate limited\",\"ip\":\"203.0.113.7\"}".to_owned(),
            Options::default(),
            "error report",
        ),
        (
            "{\"prefixes\":[\"203.0.113.7\",".to_owned(),
            Options::default(),
            "bad JSON",
        ),
        (
            "{\"success\":false,\"msg\":\"bad key\"}".to_owned(),
            Options::default(),
            "error report",
        ),
        (
            "{\"detail\":\"slow down\"}".to_owned(),
            Options::default(),
            "no addresses",
        ),
        ("[".repeat(1_000_000), Options::default(), "recursion"),
        (
            format!("geo $a {{\n{}", "x {\n".repeat(1000)),
            Options::default(),
            "nested",
        ),
        (
            "PK\x03\x04\0\0\0\0\0\0".to_owned(),
            Options::default(),
            "not text",
        ),
        ("203.0.113.7\n".repeat(100), small, "max_size"),
    ] {
        let error = read_with(input.as_bytes(), options).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
