//! A real fail2ban that runs the shipped action.

use super::{PROGRAM, Process, Site, eventually, run};

/// A jail that bans for an hour. It reads `NAME.log` in the site's directory.
pub struct Jail<'a> {
    pub name: &'a str,
    /// The lines of its filter's definition.
    pub filter: &'a str,
    pub backend: &'a str,
    pub max_retry: u32,
    /// Further options of the action, each after a comma.
    pub options: &'a str,
}

/// A fail2ban's configuration, and a database that outlasts its server.
pub struct Fail2ban<'a> {
    site: &'a Site,
    dir: String,
    jails: usize,
}

impl<'a> Fail2ban<'a> {
    pub fn configure(site: &'a Site, jails: &[Jail<'_>]) -> Self {
        let root = site.path("").display().to_string();
        let dir = format!("{root}fail2ban");
        site.write(
            "fail2ban/action.d/bloom-blocklist.conf",
            include_str!("../../conf/fail2ban/bloom-blocklist.conf"),
        );
        let server = [
            "[Definition]",
            "loglevel = INFO",
            "logtarget = STDERR",
            "syslogsocket = auto",
            &format!("socket = {dir}/socket"),
            &format!("pidfile = {dir}/pid"),
            &format!("dbfile = {dir}/bans.sqlite3"),
            "dbpurgeage = 1d",
        ];
        site.write("fail2ban/fail2ban.conf", server.join("\n"));
        let mut sections = String::new();
        for jail in jails {
            let Jail { name, options, .. } = jail;
            let filter = format!("[Definition]\n{}\n", jail.filter);
            site.write(&format!("fail2ban/filter.d/{name}.conf"), filter);
            site.write(&format!("{name}.log"), "");
            let section = [
                &format!("[{name}]"),
                "enabled = true",
                &format!("filter = {name}"),
                &format!("backend = {}", jail.backend),
                "usedns = no",
                "ignoreself = false",
                &format!("logpath = {root}{name}.log"),
                &format!("maxretry = {}", jail.max_retry),
                "bantime = 1h",
                &format!(
                    "action = bloom-blocklist[program=\"{PROGRAM}\", config=\"{root}config.toml\"{options}]\n"
                ),
            ];
            sections += &section.join("\n");
        }
        site.write("fail2ban/jail.conf", sections);
        Self {
            site,
            dir,
            jails: jails.len(),
        }
    }

    pub fn start(&self) -> Process {
        let log = self.site.write("fail2ban.log", "");
        let mut command = self.site.program("fail2ban-server");
        let server = Process::spawn(command.args(["-c", &self.dir, "-f", "start"]), &log);
        eventually("the jails have started", || {
            self.site.read("fail2ban.log").matches("' started").count() == self.jails
        });
        server
    }

    /// Runs `fail2ban-client`, and returns what it prints.
    pub fn client(&self, args: &[&str]) -> String {
        let mut command = self.site.program("fail2ban-client");
        run(command.args(["-c", &self.dir]).args(args), b"").ok()
    }
}
