//! The core module: a configuration's zones, tested in the master and kept fresh in each worker.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use bloom_blocklist_core::map::Follower;
use bloom_blocklist_core::name;
use ngx::ffi::*;

use crate::boundary::{Conf, ConfResult, Log, OK, Pool, guard, ngx_str};
use crate::counters::{self, Record};
use crate::zone::Zone;

static mut CONTEXT: ngx_core_module_t = ngx_core_module_t {
    name: ngx_str(b"bloom_blocklist"),
    create_conf: Some(create_conf),
    init_conf: Some(init_conf),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw mut CONTEXT).cast(),
    type_: NGX_CORE_MODULE as ngx_uint_t,
    init_process: Some(init_process),
    ..ngx_module_t::default()
};

#[derive(Default)]
pub struct Registry {
    zones: RefCell<Vec<&'static Zone>>,
    pub has_location_checks: Cell<bool>,
}

impl Registry {
    pub fn of(conf: Conf) -> &'static Self {
        // SAFETY: the cycle is being configured, and has loaded this module.
        unsafe { &*conf_of(conf.cycle(), &raw const MODULE) }
    }

    /// In a worker.
    pub fn current() -> &'static Self {
        // SAFETY: a worker runs one cycle, which has loaded this module.
        unsafe { &*conf_of(ngx_cycle, &raw const MODULE) }
    }

    pub fn zones(&self) -> Vec<&'static Zone> {
        self.zones.borrow().clone()
    }

    /// A zone may be named before it is declared.
    pub fn zone(&self, conf: Conf, name: &[u8], block: &'static str) -> ConfResult<&'static Zone> {
        let name = String::from_utf8_lossy(name);
        if name::validate(&name).map_err(|error| error.to_string())? == "off" {
            return Err("a zone cannot be named \"off\"".to_owned());
        }
        let mut zones = self.zones.borrow_mut();
        if let Some(zone) = zones
            .iter()
            .find(|zone| zone.name == name && zone.block == block)
        {
            return Ok(zone);
        }
        let zone = conf.keep(Zone::new(&name, block, conf.place()))?;
        zones.push(zone);
        Ok(zone)
    }
}

/// # Safety
/// The cycle is live, and has this core module, whose configuration is a `T`.
unsafe fn conf_of<T>(cycle: *const ngx_cycle_t, module: *const ngx_module_t) -> *const T {
    // SAFETY: the caller's promise.
    unsafe { (*(*cycle).conf_ctx.add((*module).index)).cast() }
}

/// Unique among live workers, old ones included.
pub fn process_slot() -> u64 {
    // SAFETY: set before the worker starts, and never again in it.
    unsafe { ngx_process_slot as u64 }
}

unsafe extern "C" fn create_conf(cycle: *mut ngx_cycle_t) -> *mut c_void {
    // SAFETY: nginx's own argument.
    let pool = unsafe { Pool::new((*cycle).pool) };
    pool.keep(Registry::default())
        .map_or(ptr::null_mut(), |registry| ptr::from_mut(registry).cast())
}

/// The first moment at which the worker user is known, and the last at which an error spares the
/// running workers.
unsafe extern "C" fn init_conf(cycle: *mut ngx_cycle_t, registry: *mut c_void) -> *mut c_char {
    // SAFETY: nginx's own arguments; its core module has finished its configuration by now.
    let (log, registry, core) = unsafe {
        (
            Log::new((*cycle).log),
            &*registry.cast::<Registry>(),
            &*conf_of(cycle, &raw const ngx_core_module),
        )
    };
    let outcome = guard(Err("internal error".to_owned()), || {
        registry
            .zones()
            .into_iter()
            .try_for_each(|zone| test_zone(zone, core, log))?;
        // SAFETY: as above.
        map_counters(unsafe { (*cycle).log })
    });
    outcome.map_or_else(
        |message| {
            log.write(NGX_LOG_EMERG, message);
            ngx::core::NGX_CONF_ERROR
        },
        |()| ptr::null_mut(),
    )
}

fn test_zone(zone: &Zone, core: &ngx_core_conf_t, log: Log) -> ConfResult<()> {
    let (name, path) = (&zone.name, zone.path());
    let Some(declaration) = zone.declaration.get() else {
        let (place, block) = (&zone.first_named_at, zone.block);
        return Err(format!(
            "unknown zone \"{name}\" in {place}; declare it with \"bloom_blocklist_zone {name};\" in {block}"
        ));
    };
    let opened = zone
        .open()
        .map_err(|error| format!("{error}{}", error.advice()));
    let Err(cause) = opened.and_then(|()| test_worker_access(&path, core)) else {
        return Ok(());
    };
    let message = format!(
        "zone \"{name}\" in {} cannot use {path:?}: {cause}",
        declaration.place
    );
    if !declaration.optional {
        return Err(format!(
            "{message}; or mark the zone \"optional\" to start without it"
        ));
    }
    // Or workers would inherit a map that they could not follow to its next file.
    zone.set_path(path);
    log.write(
        NGX_LOG_WARN,
        format_args!("{message}; until then, requests pass unchecked"),
    );
    Ok(())
}

/// Tries the file as a worker will, so that directories, groups and ACLs all count.
fn test_worker_access(path: &Path, core: &ngx_core_conf_t) -> ConfResult<()> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the master has one thread, so its child may call anything; it ends without running
    // destructors. nginx blocks SIGCHLD while it reloads, so the child is ours to wait for. When
    // nginx is root, the user's name is set.
    unsafe {
        if libc::geteuid() != 0 {
            return Ok(());
        }
        let child = libc::fork();
        if child == 0 {
            libc::setgid(core.group);
            libc::initgroups(core.username, core.group);
            libc::setuid(core.user);
            libc::_exit((libc::open(path.as_ptr(), libc::O_RDONLY) < 0).into());
        }
        let mut status = 0;
        if child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            return Err(format!(
                "cannot test it as the worker user: {}",
                std::io::Error::last_os_error()
            ));
        }
        if status == 0 {
            return Ok(());
        }
        let user = CStr::from_ptr(core.username).to_string_lossy();
        let group = libc::getgrgid(core.group).as_ref().map_or_else(
            || core.group.to_string().into(),
            |group| CStr::from_ptr(group.gr_name).to_string_lossy(),
        );
        Err(format!(
            "permission denied for the worker user \"{user}\"; set group = \"{group}\" in the updater's configuration, \
             and let that group enter the map's directory"
        ))
    }
}

fn map_counters(log: *mut ngx_log_t) -> ConfResult<()> {
    if counters::SHARED.get().is_none() {
        let size = counters::RECORDS * size_of::<Record>();
        let mut shm = ngx_shm_t {
            addr: ptr::null_mut(),
            size,
            name: ngx_str(b"bloom_blocklist"),
            log,
            exists: 0,
        };
        // SAFETY: nginx maps `size` zeroed, page-aligned bytes, which are never unmapped. A record
        // is only atomics, valid at zero.
        unsafe {
            if ngx_shm_alloc(&mut shm) != OK {
                return Err("cannot map the counters".to_owned());
            }
            counters::SHARED
                .get_or_init(|| std::slice::from_raw_parts(shm.addr.cast(), counters::RECORDS));
        }
    }
    Ok(())
}

/// nginx's debug log reads a timer's data as a connection.
struct Timer(ngx_event_t, ngx_connection_t);

unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx's own argument. Both structures are valid when zeroed, and stay in the cycle's
    // pool for the life of the worker.
    unsafe {
        if ngx_process == NGX_PROCESS_HELPER as ngx_uint_t
            || Registry::current().zones.borrow().is_empty()
        {
            return OK;
        }
        let Some(Timer(event, connection)) = Pool::new((*cycle).pool).keep(std::mem::zeroed())
        else {
            return crate::boundary::ERROR;
        };
        event.handler = Some(refresh_zones);
        (event.log, event.data) = ((*cycle).log, ptr::from_mut(connection).cast());
        // Or it would keep a worker from shutting down.
        event.set_cancelable(1);
        refresh_zones(event);
    }
    OK
}

unsafe extern "C" fn refresh_zones(event: *mut ngx_event_t) {
    guard((), || {
        Registry::current()
            .zones
            .borrow()
            .iter()
            .for_each(|zone| zone.refresh())
    });
    // SAFETY: the event is that of `init_process`.
    unsafe { ngx_add_timer(event, Follower::INTERVAL.as_millis() as ngx_msec_t) };
}
