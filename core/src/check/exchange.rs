//! What the engine needs of a request.

use super::log::Log;
use super::state::State;
use crate::entry::RawUrl;
use crate::map::Client;
use crate::report::Exemption;

/// The request's memory has run out.
#[derive(Debug)]
pub struct NoMemory;

/// A handle on an HTTP request or a stream session that lives for `'r`.
pub trait Exchange<'r>: Copy + Log {
    /// A value with variables in it, as the configuration has compiled it.
    type Expression: 'r;

    /// The text of an expression for this request.
    fn evaluate(self, expression: &'r Self::Expression) -> Result<&'r [u8], NoMemory>;

    /// The client's address, unless it is on a Unix socket.
    fn client(self) -> Option<Client>;

    /// The request's host, and its target as the client sent it. A stream session has none.
    fn url(self) -> Option<RawUrl<'r>>;

    /// The host of the `Host` line, if the target names another.
    fn other_host(self) -> Option<&'r [u8]>;

    /// The `User-Agent` header. If there are several lines, it is all of them, with line feeds between.
    fn agent(self) -> Result<Option<&'r [u8]>, NoMemory>;

    /// Why the request must not get its client banned. It is never asked of a stream session.
    fn exemption(self) -> Option<Exemption> {
        None
    }

    /// The time, in Unix seconds.
    fn now(self) -> u64;

    /// Keeps a value until the request ends.
    fn keep<T: 'r>(self, value: T) -> Result<&'r T, NoMemory>;

    /// What [`Exchange::set_state`] was last given. It must last through internal redirects.
    fn state(self) -> State<'r, Self::Expression>;

    /// This must not need memory, since it also records that there is none.
    fn set_state(self, state: State<'r, Self::Expression>);
}
