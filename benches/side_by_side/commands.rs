//! Each command as a user calls it, on a small zone and on a large one.

use std::process::Stdio;

use crate::harness::Site;
use crate::lists::{Networks, lines};
use crate::loading::{milliseconds, seconds};
use crate::meter::median;
use crate::{Args, row};

fn measure(args: &Args, count: usize) {
    let list = Networks::ipv4(args.ipv4.as_deref(), count);
    let entries = list.spellings();
    let case = &format!("commands, {} entries", list.all.len());
    let site = Site::with_tmpfs("[zones.edge.feeds.feed]\npath = 'feed.txt'");
    site.write("feed.txt", lines(&entries, ""));
    site.write(
        "change.json",
        r#"{"remove": ["192.0.2.0/24"], "add": ["192.0.2.0/25"]}"#,
    );
    let mut rng = fastrand::Rng::with_seed(8);
    let clients: Vec<_> = (0..count)
        .map(|index| list.client(&mut rng, index % 100 == 0))
        .collect();
    site.write("clients.txt", lines(&clients, ""));
    site.write("access.log", lines(&clients, r#" - - [02/Jan/2027:10:05:03 +0000] "GET /articles/2027/index.html?page=2 HTTP/1.1" 200 203023 "https://site.example/" "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0""#));
    let _updater = site.start();
    site.await_ready();

    let time = |command: &str| {
        let mut process = site.command(&command.split(' ').collect::<Vec<_>>());
        seconds(|| {
            assert!(
                process
                    .stdout(Stdio::null())
                    .status()
                    .unwrap()
                    .code()
                    .is_some_and(|code| code < 2),
                "{command}"
            )
        })
    };
    let listed = format!("check {}", entries[0]);
    for command in [
        "--version",
        "status",
        "check 192.0.2.200",
        &listed,
        "add 192.0.2.200",
        "remove 192.0.2.200",
        "apply change.json",
    ] {
        row(
            case,
            command,
            milliseconds(median((0..31).map(|_| time(command)).collect())),
            "",
        );
    }
    let bulk = [
        "parse feed.txt",
        "refresh",
        "list",
        "list --json",
        "check --file clients.txt",
        "check --file feed.txt",
        "replay access.log",
    ];
    for command in bulk.into_iter().chain([
        "replay access.log --with feed.txt",
        "add --private --force --file feed.txt",
        "remove --file feed.txt",
    ]) {
        let time = time(command);
        row(
            case,
            command,
            milliseconds(time),
            format!("{:.2} million lines a second", count as f64 / time / 1e6),
        );
    }
}

pub fn run(args: &Args) {
    measure(args, args.entries / 1000);
    measure(args, args.entries);
}
