//! Who made a change, for the log.

use std::fmt;

use nix::unistd::{self, Uid};

/// What the kernel gives as the login user of a process that no login started.
const NO_LOGIN: u32 = u32::MAX;

/// The user of a process. The names are looked up only when it is displayed.
#[derive(Clone, Copy)]
pub struct User {
    pub uid: Uid,
    pub pid: i32,
}

impl User {
    /// The user of this process.
    pub fn current() -> Self {
        Self {
            uid: Uid::effective(),
            pid: unistd::getpid().as_raw(),
        }
    }

    /// The name of whoever logged in, as under sudo, or else that of the process's own user.
    pub fn login_name(self) -> String {
        name_of(self.login_uid().unwrap_or(self.uid))
    }

    fn login_uid(self) -> Option<Uid> {
        let text = std::fs::read_to_string(format!("/proc/{}/loginuid", self.pid)).ok()?;
        let uid = text.parse().ok()?;
        (uid != NO_LOGIN).then_some(Uid::from_raw(uid))
    }
}

/// Under sudo everyone is root, so the user who logged in is named too.
impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of(self.uid))?;
        match self.login_uid() {
            Some(login) if login != self.uid => write!(f, " (logged in as {})", name_of(login)),
            _ => Ok(()),
        }
    }
}

fn name_of(uid: Uid) -> String {
    match unistd::User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        _ => uid.to_string(),
    }
}
