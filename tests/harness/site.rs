//! One host's directory, configuration and updater.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use bloom_blocklist::control::{self, ChangeRequest, Request};
use bloom_blocklist::model::Counts;
use bloom_blocklist::record::{ChangeRecord, entry_set};
use nix::unistd::{Gid, Uid};
use serde_json::Value;

use super::{PROGRAM, Process, eventually, run};

pub type Updater = Process;

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    /// The message of a command that must fail.
    #[track_caller]
    pub fn error(self) -> String {
        assert_eq!(self.code, 2, "{self:?}");
        self.err
    }
}

pub struct Site {
    /// Holds the mounts of [`Site::with_own_mounts`].
    namespace: Option<Process>,
    dir: tempfile::TempDir,
    tmpfs: Option<tempfile::TempDir>,
}

impl Site {
    /// One zone, `edge`, whose table `settings` goes on.
    pub fn new(settings: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("bloom").tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let site = Self {
            namespace: None,
            dir,
            tmpfs: None,
        };
        site.configure("", settings);
        site
    }

    /// Its maps are on tmpfs, as they are under `/run`, and its store on a disk.
    pub fn with_tmpfs(settings: &str) -> Self {
        let mut site = Self::new(settings);
        let tmpfs = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::set_permissions(tmpfs.path(), fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::symlink(tmpfs.path(), site.path("run")).unwrap();
        site.tmpfs = Some(tmpfs);
        site
    }

    /// Its programs run as root of a namespace, where they can mount file systems.
    pub fn with_own_mounts(settings: &str) -> Self {
        let mut site = Self::new("");
        let holder = [
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            "echo ready; exec sleep 600",
        ];
        site.namespace = Some(Process::spawn(
            Command::new("unshare").args(holder),
            &site.path("unshare.log"),
        ));
        eventually("the namespace exists", || {
            !site.read("unshare.log").is_empty()
        });
        assert_eq!(
            site.read("unshare.log"),
            "ready\n",
            "these tests need user namespaces"
        );
        site.configure("", settings);
        site
    }

    pub fn shell(&self, script: &str) -> Outcome {
        run(self.program("sh").args(["-c", script]), b"")
    }

    pub fn running(settings: &str) -> (Self, Updater) {
        let site = Self::new(settings);
        let updater = site.start();
        (site, updater)
    }

    pub fn configure(&self, top: &str, settings: &str) {
        let group = match (&self.namespace, Uid::effective().is_root()) {
            (Some(_), _) => "root".to_owned(),
            (None, true) => "www-data".to_owned(),
            (None, false) => Gid::effective().to_string(),
        };
        self.write(
            "config.toml",
            format!(
                "state_dir = 'state'\nrun_dir = 'run'\ngroup = '{group}'\n{top}\n[zones.edge]\n{settings}\n"
            ),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn log(&self) -> String {
        self.read("updater.log")
    }

    /// Any program, run in this directory and with this configuration.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(if self.namespace.is_some() {
            "nsenter"
        } else {
            program
        });
        if let Some(holder) = &self.namespace {
            let dir = format!("--wdns={}", self.dir.path().display());
            command.args([
                "--target",
                &holder.pid().to_string(),
                "--user",
                "--mount",
                "--preserve-credentials",
                &dir,
                program,
            ]);
        }
        command
            .current_dir(self.dir.path())
            .env("BLOOM_BLOCKLIST_CONFIG", self.path("config.toml"))
            .env("NO_PROXY", "*");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(PROGRAM);
        command.args(args);
        command
    }

    /// The arguments are split at spaces.
    pub fn cli(&self, args: &str) -> Outcome {
        self.cli_with(&args.split_whitespace().collect::<Vec<_>>(), "")
    }

    pub fn cli_with(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        run(&mut self.command(args), input.as_ref())
    }

    #[track_caller]
    pub fn ok(&self, args: &str) -> String {
        self.cli(args).ok()
    }

    pub fn start(&self) -> Updater {
        self.start_with(&mut self.command(&["run"]))
    }

    pub fn start_with(&self, command: &mut Command) -> Updater {
        let mut updater = Process::spawn(command, &self.path("updater.log"));
        eventually("the updater answers", || {
            assert!(!updater.has_ended(), "the updater ended:\n{}", self.log());
            self.cli("status").code == 0
        });
        updater
    }

    /// What `apply` does, without the cost of starting a process.
    pub fn change(
        &self,
        remove: &[String],
        add: &[String],
        expires: Option<u64>,
    ) -> anyhow::Result<Counts> {
        let mut record = ChangeRecord {
            remove: entry_set(remove, true)?,
            add: entry_set(add, true)?,
            ..Default::default()
        };
        record.terms.expires = expires;
        control::ask(
            &self.path("run/control.sock"),
            &Request::Change {
                zone: "edge".into(),
                change: ChangeRequest {
                    source: "local".into(),
                    record,
                    ..Default::default()
                },
            },
        )
    }

    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.ok("status --json")).unwrap()["zones"]["edge"].take()
    }

    pub fn source(&self, name: &str) -> Value {
        self.status()["sources"][name].take()
    }

    /// The source's error, or nothing.
    pub fn error_of(&self, source: &str) -> String {
        self.source(source)["error"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    #[track_caller]
    pub fn await_ready(&self) {
        eventually("the zone is ready", || self.status()["ready"] == true);
    }

    /// In the order of their spellings.
    pub fn list(&self) -> Vec<String> {
        let mut entries: Vec<_> = self.ok("-z edge list").lines().map(str::to_owned).collect();
        entries.sort();
        entries
    }

    #[track_caller]
    pub fn await_list(&self, expected: &[&str]) {
        eventually(&format!("the list is {expected:?}"), || {
            self.list() == expected
        });
    }

    pub fn check(&self, value: &str) -> Value {
        let outcome = self.cli_with(&["-z", "edge", "check", "--json", "--", value], "");
        let answer: Value =
            serde_json::from_str(&outcome.out).unwrap_or_else(|_| panic!("{outcome:?}"));
        assert_eq!(
            outcome.code,
            i32::from(answer["verdict"] == "blocked"),
            "{outcome:?}"
        );
        answer
    }

    pub fn is_blocked(&self, value: &str) -> bool {
        self.check(value)["verdict"] == "blocked"
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["updater.log", "error.log", "fail2ban.log"] {
                let text = self.read(log);
                eprintln!(
                    "--- the end of {log}\n{}",
                    &text[text.floor_char_boundary(text.len().saturating_sub(3000))..]
                );
            }
        }
    }
}
