//! The run directory: who may write there, and who may read the maps.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bloom_blocklist_core::file_id::FileId;
use bloom_blocklist_core::{map, report};
use nix::unistd::{Gid, Group};
use parking_lot::Mutex;

use crate::files;

/// Takes the lock that makes this the only updater of a directory. Only its user can open the
/// file, so nobody else can hold the lock against it.
pub fn lock_dir(dir: &Path, lock_name: &str, mode: u32) -> Result<File> {
    if !dir.exists() {
        files::create_dir(dir, 0o755)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))?;
    }
    let path = dir.join(lock_name);
    let file =
        files::open_private(&path).with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another updater is already running on {}", dir.display())
        }
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

const LOCK: &str = "run.lock";

/// The groups that nginx's workers are usually in.
const USUAL_GROUPS: [&str; 2] = ["www-data", "nginx"];

/// The directory of the maps and the control socket, locked for this updater.
pub struct RunDir {
    path: PathBuf,
    lock: Mutex<File>,
    /// The group that the configuration names, which it is an error not to get.
    group: Option<Group>,
}

impl RunDir {
    /// Makes the directory if need be, and takes its lock.
    pub fn open(path: &Path, group: Option<&str>) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            group: group.map(Self::find_group).transpose()?,
            lock: Mutex::new(lock_dir(path, LOCK, 0o755)?),
        })
    }

    /// Looks a group up by name. A number needs no entry in the system's database.
    pub fn find_group(name: &str) -> Result<Group> {
        if let Ok(gid) = name.parse() {
            return Ok(Group {
                name: name.into(),
                passwd: Default::default(),
                gid: Gid::from_raw(gid),
                mem: Vec::new(),
            });
        }
        Group::from_name(name)?.with_context(|| {
            format!("there is no group {name:?}; set group to that of nginx's workers")
        })
    }

    /// Where a zone's map is published.
    pub fn map_path(&self, zone: &str) -> PathBuf {
        map::path_in(&self.path, zone)
    }

    /// Where workers send their reports.
    pub fn report_socket_path(&self) -> PathBuf {
        self.path.join(report::SOCKET_NAME)
    }

    /// Makes the directory and takes its lock again, if they were deleted.
    pub fn restore_if_deleted(&self) -> Result<()> {
        let mut lock = self.lock.lock();
        let held = FileId::of(&lock.metadata()?);
        if FileId::at(&self.path.join(LOCK)).ok() != Some(held) {
            *lock = lock_dir(&self.path, LOCK, 0o755)?;
            log::warn!(
                "{} was deleted or replaced; filling it again",
                self.path.display()
            );
        }
        Ok(())
    }

    /// A new, empty file that the workers' group may read.
    pub fn create(&self, path: &Path) -> Result<File> {
        self.restore_if_deleted()?;
        let _ = fs::remove_file(path);
        let file = files::create_private(path)?;
        self.give_to_workers(|gid| fchown(&file, None, Some(gid)))?;
        file.set_permissions(Permissions::from_mode(0o640))?;
        Ok(file)
    }

    /// Lets the workers' group, and nobody else, send to a socket.
    pub fn let_workers_write(&self, socket: &Path) -> Result<()> {
        self.give_to_workers(|gid| lchown(socket, None, Some(gid)))?;
        Ok(fs::set_permissions(socket, Permissions::from_mode(0o620))?)
    }

    fn give_to_workers(&self, set_group: impl Fn(u32) -> io::Result<()>) -> Result<()> {
        let give_to = |group: &Group| set_group(group.gid.as_raw());
        if let Some(group) = &self.group {
            return give_to(group).with_context(|| {
                format!(
                    "cannot give maps to group {}; make this user a member of it",
                    group.name
                )
            });
        }
        // If this user is in neither group, the map keeps its own, and nginx -t says what to set.
        for name in USUAL_GROUPS {
            if let Ok(Some(group)) = Group::from_name(name)
                && give_to(&group).is_ok()
            {
                break;
            }
        }
        Ok(())
    }
}
