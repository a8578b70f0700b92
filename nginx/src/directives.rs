//! The directives that `http` and `stream` share.

use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use bloom_blocklist_core::escape::quote;
use bloom_blocklist_core::map;
use ngx::ffi::*;

use crate::boundary::{Conf, ConfResult};
use crate::check::{Check, Exchange, Input, Level, Question};
use crate::registry::Registry;
use crate::variables::{self, Variables};
use crate::zone::Declaration;

pub unsafe extern "C" fn create_level<E: Exchange>(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx's own argument.
    let conf = unsafe { Conf::new(cf) };
    conf.keep(Level::<E>::EMPTY)
        .map_or(ptr::null_mut(), |level| ptr::from_mut(level).cast())
}

pub unsafe extern "C" fn merge_level<E: Exchange>(
    cf: *mut ngx_conf_t,
    outer: *mut c_void,
    inner: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes two different results of `create_level`.
    let (conf, outer, inner) = unsafe {
        (
            Conf::new(cf),
            &*outer.cast::<Level<E>>(),
            &mut *inner.cast::<Level<E>>(),
        )
    };
    conf.conclude(|| inner.inherit(outer, conf))
}

/// A directive, given the level that it stands in.
pub trait Directive<E: Exchange> {
    fn read(conf: Conf, args: &[&'static [u8]], level: &mut Level<E>) -> ConfResult<()>;
}

pub unsafe extern "C" fn set<E: Exchange, D: Directive<E>>(
    cf: *mut ngx_conf_t,
    _: *mut ngx_command_t,
    level: *mut c_void,
) -> *mut c_char {
    // SAFETY: each command names the offset at which `create_level` is called.
    let (conf, level) = unsafe { (Conf::new(cf), &mut *level.cast::<Level<E>>()) };
    conf.conclude(|| D::read(conf, &conf.args(), level))
}

fn invalid(arg: &[u8]) -> String {
    format!("invalid parameter {}", quote(arg))
}

/// A name, perhaps a value, and the two as they were written.
type Parameter = (&'static [u8], Option<&'static [u8]>, &'static [u8]);

fn parameters(args: &[&'static [u8]]) -> ConfResult<Vec<Parameter>> {
    let mut parameters = Vec::<Parameter>::new();
    for &arg in args {
        let mut parts = arg.splitn(2, |&byte| byte == b'=');
        let (name, value) = (parts.next().unwrap_or(arg), parts.next());
        if parameters.iter().any(|&(other, ..)| other == name) {
            return Err(format!("duplicate parameter {}", quote(arg)));
        }
        if value == Some(b"") {
            return Err(invalid(arg));
        }
        parameters.push((name, value, arg));
    }
    Ok(parameters)
}

/// `bloom_blocklist_zone NAME [path=FILE] [optional]`
pub struct ZoneDirective;

impl<E: Exchange> Directive<E> for ZoneDirective {
    fn read(conf: Conf, args: &[&'static [u8]], _: &mut Level<E>) -> ConfResult<()> {
        let zone = Registry::of(conf).zone(conf, args[0], E::BLOCK)?;
        let (mut path, mut optional) =
            (map::path_in(Path::new(map::DEFAULT_DIR), &zone.name), false);
        for (name, value, arg) in parameters(&args[1..])? {
            match (name, value) {
                (b"path", Some(value)) => path = OsStr::from_bytes(conf.full_path(value)?).into(),
                (b"optional", None) => optional = true,
                _ => return Err(invalid(arg)),
            }
        }
        zone.set_path(path);
        zone.declaration
            .set(Declaration {
                optional,
                place: conf.place(),
            })
            .map_err(|_| format!("duplicate zone \"{}\"", zone.name))
    }
}

/// Reads `ZONE [address[=VALUE]] [url[=VALUE]] [token=VALUE]`, and gives `other` what is left.
fn question<E: Exchange>(
    conf: Conf,
    args: &[&'static [u8]],
    mut other: impl FnMut(&[u8], Option<&'static [u8]>) -> ConfResult<bool>,
) -> ConfResult<Question<E>> {
    let zone = Registry::of(conf).zone(conf, args[0], E::BLOCK)?;
    let mut question = Question {
        zone,
        address: Input::Unused,
        url: Input::Unused,
        token: Input::Unused,
    };
    for (name, value, arg) in parameters(&args[1..])? {
        let input = match (name, value) {
            (b"url" | b"token", _) if E::BLOCK == "stream" => {
                return Err(format!(
                    "{}: in stream only addresses can be checked",
                    invalid(arg)
                ));
            }
            (b"token", None) => {
                return Err("\"token\" needs a value, as in token=$http_x_api_key".to_owned());
            }
            (b"address", _) => &mut question.address,
            (b"url", _) => &mut question.url,
            (b"token", _) => &mut question.token,
            _ if other(name, value)? => continue,
            _ => return Err(invalid(arg)),
        };
        *input = value.map_or(Ok(Input::Own), |value| {
            E::compile(conf, value).map(Input::Template)
        })?;
    }
    if [&question.address, &question.url, &question.token]
        .iter()
        .all(|input| matches!(input, Input::Unused))
    {
        (question.address, question.url) = (Input::Own, Input::Own);
    }
    Ok(question)
}

/// `bloom_blocklist ZONE ... [status=CODE] [dry_run] [if=VALUE]`, or `off`
pub struct CheckDirective;

impl<E: Exchange> Directive<E> for CheckDirective {
    fn read(conf: Conf, args: &[&'static [u8]], level: &mut Level<E>) -> ConfResult<()> {
        match args {
            [b"off"] => level.off = true,
            [b"off", arg, ..] => return Err(invalid(arg)),
            _ => {
                let (mut status, mut dry_run, mut condition) = (403, false, None);
                let question = question(conf, args, |name, value| {
                    match (name, value) {
                        (b"status", Some(code)) => {
                            let number = str::from_utf8(code)
                                .ok()
                                .and_then(|code| code.parse().ok())
                                .filter(|code| (400..=599).contains(code));
                            status = number.ok_or_else(|| {
                                format!("status {} must be between 400 and 599", quote(code))
                            })?;
                        }
                        (b"dry_run", None) => dry_run = true,
                        (b"if", Some(value)) => condition = Some(E::compile(conf, value)?),
                        _ => return Ok(false),
                    }
                    Ok(true)
                })?;
                level.add(
                    Check {
                        question,
                        status,
                        dry_run,
                        condition,
                    },
                    conf,
                )?;
            }
        }
        Ok(())
    }
}

/// `bloom_blocklist_match $VAR ZONE ...`
pub struct MatchDirective;

impl<E: Variables> Directive<E> for MatchDirective {
    fn read(conf: Conf, args: &[&'static [u8]], _: &mut Level<E>) -> ConfResult<()> {
        let name = args[0]
            .strip_prefix(b"$")
            .ok_or_else(|| format!("invalid variable name {}", quote(args[0])))?;
        variables::add_match::<E>(
            conf,
            name,
            conf.keep(question(conf, &args[1..], |_, _| Ok(false))?)?,
        )
    }
}

/// `bloom_blocklist_log_level LEVEL`
pub struct LogLevelDirective;

impl<E: Exchange> Directive<E> for LogLevelDirective {
    fn read(_: Conf, args: &[&'static [u8]], level: &mut Level<E>) -> ConfResult<()> {
        let number = match args[0] {
            b"info" => NGX_LOG_INFO,
            b"notice" => NGX_LOG_NOTICE,
            b"warn" => NGX_LOG_WARN,
            b"error" => NGX_LOG_ERR,
            other => {
                return Err(format!(
                    "invalid value {}, it must be \"info\", \"notice\", \"warn\" or \"error\"",
                    quote(other)
                ));
            }
        };
        level.log_level.replace(number).map_or(Ok(()), |_| {
            Err("\"bloom_blocklist_log_level\" directive is duplicate".to_owned())
        })
    }
}
