//! The zones of one configuration, for `http` and `stream` together.

use std::path::PathBuf;
use std::rc::Rc;

use bloom_blocklist_core::check::Zone;
use bloom_blocklist_core::name;
use nginx_sys::NGX_LOG_WARN;

use crate::ffi::conf::ConfResult;
use crate::ffi::log::ErrorLog;
use crate::ffi::worker_user::WorkerUser;

/// One `bloom_blocklist_zone` directive.
pub struct Declaration {
    pub path: PathBuf,
    pub is_optional: bool,
    /// "FILE:LINE"
    pub place: String,
}

/// A zone that the configuration names. It may do so before it declares it.
pub struct NamedZone {
    pub zone: Rc<Zone>,
    /// "http" or "stream", each of which has its own names.
    protocol: &'static str,
    first_named_at: String,
    declaration: Option<Declaration>,
}

#[derive(Default)]
pub struct Registry {
    zones: Vec<NamedZone>,
}

impl Registry {
    pub fn zones(&self) -> impl Iterator<Item = &Zone> {
        self.zones.iter().map(|named| &*named.zone)
    }

    pub fn has_zones_in(&self, protocol: &str) -> bool {
        self.zones.iter().any(|named| named.protocol == protocol)
    }

    /// Finds a zone, or adds it if this is the first place that names it.
    pub fn name(
        &mut self,
        name: &[u8],
        protocol: &'static str,
        place: String,
    ) -> ConfResult<&mut NamedZone> {
        let name = String::from_utf8_lossy(name);
        name::validate(&name).map_err(|error| error.to_string())?;
        if name == "off" {
            return Err("a zone cannot be named \"off\"".into());
        }
        let known = self
            .zones
            .iter()
            .position(|named| named.zone.name() == name && named.protocol == protocol);
        let index = known.unwrap_or(self.zones.len());
        if known.is_none() {
            let zone = Rc::new(Zone::new(&name));
            self.zones.push(NamedZone {
                zone,
                protocol,
                first_named_at: place,
                declaration: None,
            });
        }
        Ok(&mut self.zones[index])
    }

    /// Opens every zone's map, once the whole configuration is read.
    pub fn open_maps(
        &self,
        worker: Option<&WorkerUser<'_>>,
        log: ErrorLog<'_>,
    ) -> Result<(), String> {
        self.zones
            .iter()
            .try_for_each(|named| named.open(worker, log))
    }
}

impl NamedZone {
    pub fn declare(&mut self, declaration: Declaration) -> ConfResult<()> {
        if self.declaration.is_some() {
            return Err(format!("duplicate zone \"{}\"", self.zone.name()).into());
        }
        self.zone.set_path(declaration.path.clone());
        self.declaration = Some(declaration);
        Ok(())
    }

    fn open(&self, worker: Option<&WorkerUser<'_>>, log: ErrorLog<'_>) -> Result<(), String> {
        let name = self.zone.name();
        let Some(Declaration {
            path,
            is_optional,
            place,
        }) = &self.declaration
        else {
            return Err(format!(
                "unknown zone \"{name}\" in {}; declare it with \"bloom_blocklist_zone {name};\" in {}",
                self.first_named_at, self.protocol
            ));
        };
        let cause = match (self.zone.open(), worker) {
            (Err(error), _) => format!("{error}{}", error.advice()),
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(worker)) => match worker.try_to_read(path) {
                Ok(()) => return Ok(()),
                Err(error) => explain_denial(worker, &error),
            },
        };
        let message = format!("zone \"{name}\" in {place} cannot use {path:?}: {cause}");
        if !is_optional {
            return Err(format!(
                "{message}; or mark the zone \"optional\" to start without it"
            ));
        }
        // The master lets go of the map, since workers that inherited it could not follow it to its next file.
        self.zone.set_path(path.clone());
        log.write(
            NGX_LOG_WARN,
            format_args!("{message}; until then, requests pass unchecked"),
        );
        Ok(())
    }
}

fn explain_denial(worker: &WorkerUser<'_>, error: &std::io::Error) -> String {
    let user = worker.name();
    if error.kind() != std::io::ErrorKind::PermissionDenied {
        return format!("cannot test it as the worker user \"{user}\": {error}");
    }
    format!(
        "permission denied for the worker user \"{user}\"; set group = \"{}\" in the updater's \
         configuration, and let that group enter the map's directory",
        worker.group()
    )
}
