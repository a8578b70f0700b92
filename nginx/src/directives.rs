//! The directives that `http` and `stream` share.

use std::path::Path;

use bloom_blocklist_core::check::{Check, Input, LogLevel, Query, ReportTo};
use bloom_blocklist_core::escape::quote;
use bloom_blocklist_core::{map, name};

use crate::block::BlockConf;
use crate::ffi::conf::{Conf, ConfError, ConfResult};
use crate::ffi::protocol::Protocol;
use crate::ffi::variable;
use crate::registry::{Declaration, Registry};
use crate::variables::MatchVariable;

/// One directive as it stands in the configuration. nginx has already counted its arguments.
pub struct Statement<'a, 'c, P: Protocol> {
    pub conf: Conf<'c>,
    pub args: &'a [&'c [u8]],
    /// The block that it stands in.
    pub block: &'a mut BlockConf<P::Expression>,
    pub registry: &'a mut Registry,
}

pub trait Directive {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()>;
}

/// `bloom_blocklist_zone NAME [path=FILE] [optional]`
pub struct ZoneDirective;

impl Directive for ZoneDirective {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()> {
        let Statement {
            conf,
            args,
            registry,
            ..
        } = statement;
        let named = registry.name(args[0], P::NAME, conf.place())?;
        let mut declaration = Declaration {
            path: map::path_in(Path::new(map::DEFAULT_DIR), named.zone.name()),
            is_optional: false,
            place: conf.place(),
        };
        for parameter in parameters(&args[1..])? {
            match (parameter.name, parameter.value) {
                (b"path", Some(path)) => declaration.path = conf.full_path(path)?,
                (b"optional", None) => declaration.is_optional = true,
                _ => return Err(invalid(parameter.text)),
            }
        }
        named.declare(declaration)
    }
}

/// `bloom_blocklist ZONE ... [status=CODE] [dry_run] [if=VALUE]`, or `bloom_blocklist off`
pub struct CheckDirective;

impl Directive for CheckDirective {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()> {
        let Statement {
            conf,
            args,
            block,
            registry,
        } = statement;
        match args {
            [b"off"] => {
                block.is_off = true;
                return Ok(());
            }
            [b"off", arg, ..] => return Err(invalid(arg)),
            _ => {}
        }
        let (query, others) = read_query::<P>(conf, args, registry)?;
        let mut check = Check {
            query,
            status: 403,
            dry_run: false,
            condition: None,
        };
        for parameter in others {
            match (parameter.name, parameter.value) {
                (b"status", Some(code)) => check.status = read_status(code)?,
                (b"dry_run", None) => check.dry_run = true,
                (b"if", Some(condition)) => check.condition = Some(P::compile(conf, condition)?),
                _ => return Err(invalid(parameter.text)),
            }
        }
        block.add(check, conf.is_in_location());
        Ok(())
    }
}

/// `bloom_blocklist_match $VARIABLE ZONE ...`
pub struct MatchDirective;

impl Directive for MatchDirective {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()> {
        let Statement {
            conf,
            args,
            registry,
            ..
        } = statement;
        let Some(name) = args[0].strip_prefix(b"$") else {
            return Err(format!("invalid variable name {}", quote(args[0])).into());
        };
        let (query, others) = read_query::<P>(conf, &args[1..], registry)?;
        if let Some(parameter) = others.first() {
            return Err(invalid(parameter.text));
        }
        variable::add::<P, _>(conf, name, MatchVariable(query))
    }
}

/// `bloom_blocklist_report ZONE RULE [if=VALUE]`
pub struct ReportDirective;

impl Directive for ReportDirective {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()> {
        let Statement {
            conf,
            args,
            block,
            registry,
        } = statement;
        let zone = registry.name(args[0], P::NAME, conf.place())?.zone.clone();
        let rule = String::from_utf8_lossy(args[1]);
        name::validate(&rule).map_err(|error| format!("the rule has an {error}"))?;
        let mut condition = None;
        for parameter in parameters(&args[2..])? {
            match (parameter.name, parameter.value) {
                (b"if", Some(text)) => condition = Some(P::compile(conf, text)?),
                _ => return Err(invalid(parameter.text)),
            }
        }
        block.add_report(ReportTo::new(zone, &rule, condition));
        Ok(())
    }
}

/// `bloom_blocklist_log_level LEVEL`
pub struct LogLevelDirective;

impl Directive for LogLevelDirective {
    fn read<P: Protocol>(statement: Statement<'_, '_, P>) -> ConfResult<()> {
        let level = match statement.args[0] {
            b"info" => LogLevel::Info,
            b"notice" => LogLevel::Notice,
            b"warn" => LogLevel::Warn,
            b"error" => LogLevel::Error,
            other => {
                let levels = r#""info", "notice", "warn" or "error""#;
                return Err(format!("invalid value {}, it must be {levels}", quote(other)).into());
            }
        };
        if statement.block.log_level.replace(level).is_some() {
            return Err("\"bloom_blocklist_log_level\" directive is duplicate".into());
        }
        Ok(())
    }
}

/// An argument of the form `name` or `name=value`.
struct Parameter<'c> {
    name: &'c [u8],
    value: Option<&'c [u8]>,
    /// All of it, as it was written.
    text: &'c [u8],
}

fn parameters<'c>(args: &[&'c [u8]]) -> ConfResult<Vec<Parameter<'c>>> {
    let mut parameters = Vec::<Parameter<'c>>::new();
    for &text in args {
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let name = parts.next().unwrap_or(text);
        let value = parts.next();
        if parameters.iter().any(|other| other.name == name) {
            return Err(format!("duplicate parameter {}", quote(text)).into());
        }
        if value == Some(b"") {
            return Err(invalid(text));
        }
        parameters.push(Parameter { name, value, text });
    }
    Ok(parameters)
}

/// Reads `ZONE [address[=VALUE]] [url[=VALUE]] [agent[=VALUE]] [token=VALUE]`, and returns the other parameters too.
fn read_query<'c, P: Protocol>(
    conf: Conf<'c>,
    args: &[&'c [u8]],
    registry: &mut Registry,
) -> ConfResult<(Query<P::Expression>, Vec<Parameter<'c>>)> {
    let zone = registry.name(args[0], P::NAME, conf.place())?.zone.clone();
    let mut query = Query {
        zone,
        address: Input::Unused,
        url: Input::Unused,
        token: Input::Unused,
        agent: Input::Unused,
    };
    let mut names_a_kind = false;
    let mut others = Vec::new();
    for parameter in parameters(&args[1..])? {
        let input = match (parameter.name, parameter.value) {
            (b"url" | b"token" | b"agent", _) if !P::HAS_URLS => {
                let text = quote(parameter.text);
                return Err(format!(
                    "invalid parameter {text}: in stream only addresses can be checked"
                )
                .into());
            }
            (b"token", None) => {
                return Err("\"token\" needs a value, as in token=$http_x_api_key".into());
            }
            (b"address", _) => &mut query.address,
            (b"url", _) => &mut query.url,
            (b"token", _) => &mut query.token,
            (b"agent", _) => &mut query.agent,
            _ => {
                others.push(parameter);
                continue;
            }
        };
        *input = match parameter.value {
            Some(text) => Input::Expression(P::compile(conf, text)?),
            None => Input::Own,
        };
        names_a_kind = true;
    }
    if !names_a_kind {
        query.address = Input::Own;
        query.url = Input::Own;
        query.agent = Input::Own;
    }
    Ok((query, others))
}

fn read_status(code: &[u8]) -> ConfResult<u16> {
    match String::from_utf8_lossy(code).parse() {
        Ok(status @ 400..=599) => Ok(status),
        _ => Err(format!("status {} must be between 400 and 599", quote(code)).into()),
    }
}

fn invalid(arg: &[u8]) -> ConfError {
    format!("invalid parameter {}", quote(arg)).into()
}
