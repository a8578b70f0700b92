//! Asking, in nginx's master, whether its workers will be able to read a file.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nginx_sys::ngx_core_conf_t;

/// The user and group that the `user` directive names.
pub struct WorkerUser<'c> {
    name: &'c CStr,
    uid: libc::uid_t,
    gid: libc::gid_t,
}

impl<'c> WorkerUser<'c> {
    /// `None` if the master is not root, in which case the workers are who it is.
    ///
    /// # Safety
    /// nginx's core module has finished its configuration.
    pub unsafe fn of(core: &'c ngx_core_conf_t) -> Option<Self> {
        // SAFETY: when nginx is root, the user's name is set by now.
        unsafe {
            (libc::geteuid() == 0).then(|| Self {
                name: CStr::from_ptr(core.username),
                uid: core.user,
                gid: core.group,
            })
        }
    }

    pub fn name(&self) -> String {
        self.name.to_string_lossy().into_owned()
    }

    /// The group's name or, if it has none, its number.
    pub fn group(&self) -> String {
        // SAFETY: the master has one thread, so nothing overwrites the entry while it is read.
        unsafe {
            match libc::getgrgid(self.gid).as_ref() {
                Some(group) => CStr::from_ptr(group.gr_name).to_string_lossy().into_owned(),
                None => self.gid.to_string(),
            }
        }
    }

    /// Opens the file as this user, so that directories, groups and ACLs all count.
    pub fn try_to_read(&self, path: &Path) -> io::Result<()> {
        let _identity = BorrowedIdentity::take(self)?;
        // Without O_NONBLOCK, a pipe at the path would hang the master.
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        Ok(())
    }
}

/// While this exists, the master reaches files as the worker user. It stays root for all else.
struct BorrowedIdentity {
    groups: Vec<libc::gid_t>,
    uid: libc::c_int,
    gid: libc::c_int,
    /// Linux clears this flag when the identity changes, and the master would then leave no core dump.
    dumpable: libc::c_int,
}

impl BorrowedIdentity {
    fn take(user: &WorkerUser<'_>) -> io::Result<Self> {
        // SAFETY: these calls only read and set the credentials of the master, which has one thread.
        // The list of groups has the length that is passed.
        unsafe {
            let count = libc::getgroups(0, std::ptr::null_mut());
            let mut groups = vec![0; count.max(0) as usize];
            if libc::getgroups(count, groups.as_mut_ptr()) < 0 {
                return Err(io::Error::last_os_error());
            }
            let dumpable = libc::prctl(libc::PR_GET_DUMPABLE);
            // A worker goes on if this fails, so the test does too.
            libc::initgroups(user.name.as_ptr(), user.gid);
            let identity = Self {
                groups,
                gid: libc::setfsgid(user.gid),
                uid: libc::setfsuid(user.uid),
                dumpable,
            };
            // These calls report no error. Each returns the identity before it, so a second one tells.
            if libc::setfsuid(user.uid) as libc::uid_t != user.uid {
                return Err(io::Error::other("the master cannot act as that user"));
            }
            Ok(identity)
        }
    }
}

impl Drop for BorrowedIdentity {
    fn drop(&mut self) {
        // SAFETY: as in `take`. A process may always go back to its own identity.
        unsafe {
            libc::setfsuid(self.uid as libc::uid_t);
            libc::setfsgid(self.gid as libc::gid_t);
            libc::setgroups(self.groups.len(), self.groups.as_ptr());
            libc::prctl(libc::PR_SET_DUMPABLE, self.dumpable as libc::c_ulong);
        }
    }
}
