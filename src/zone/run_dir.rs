//! The run directory: who may write there, and who may read the maps.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bloom_blocklist_core::file_id::FileId;
use bloom_blocklist_core::map;
use nix::unistd::Group;
use parking_lot::Mutex;

use crate::store::create_dir;

/// Takes the lock that makes this the only updater of a directory. Only its user can open the
/// file, so nobody else can hold the lock against it.
pub fn lock_dir(dir: &Path, lock_name: &str, mode: u32) -> Result<File> {
    if !dir.exists() {
        create_dir(dir, 0o755)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))?;
    }
    let path = dir.join(lock_name);
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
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

pub struct RunDir {
    path: PathBuf,
    lock: Mutex<File>,
    /// The group that was asked for, which it is an error not to get.
    group: Option<Group>,
}

impl RunDir {
    pub fn open(path: &Path, group: Option<&str>) -> Result<Self> {
        let group = group.map(Self::find_group).transpose()?;
        Ok(Self {
            path: path.to_owned(),
            lock: Mutex::new(lock_dir(path, LOCK, 0o755)?),
            group,
        })
    }

    pub fn find_group(name: &str) -> Result<Group> {
        let found = match name.parse() {
            Ok(gid) => Some(Group {
                name: name.into(),
                passwd: Default::default(),
                gid: nix::unistd::Gid::from_raw(gid),
                mem: vec![],
            }),
            Err(_) => Group::from_name(name)?,
        };
        found.with_context(|| {
            format!("there is no group {name:?}; set group to that of nginx's workers")
        })
    }

    pub fn map_path(&self, zone: &str) -> PathBuf {
        map::path_in(&self.path, zone)
    }

    /// Makes the directory and takes its lock again, if they were deleted.
    pub fn claim(&self) -> Result<()> {
        let mut lock = self.lock.lock();
        if FileId::at(&self.path.join(LOCK)).ok() != Some(FileId::of(&lock.metadata()?)) {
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
        self.claim()?;
        let _ = fs::remove_file(path);
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path);
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        match &self.group {
            Some(group) => fchown(&file, None, Some(group.gid.as_raw())).with_context(|| {
                format!(
                    "cannot give maps to group {}; make this user a member of it",
                    group.name
                )
            })?,
            // If this user is in neither, the map keeps its own group, and nginx -t says what to set.
            None => {
                let usual = ["www-data", "nginx"]
                    .into_iter()
                    .filter_map(|name| Group::from_name(name).ok()?);
                usual
                    .into_iter()
                    .any(|group| fchown(&file, None, Some(group.gid.as_raw())).is_ok());
            }
        }
        file.set_permissions(Permissions::from_mode(0o640))?;
        Ok(file)
    }
}
