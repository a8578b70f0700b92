//! What `http` and `stream` both need of a connection.

use std::net::IpAddr;

use bloom_blocklist_core::map::Client;
use nginx_sys::ngx_connection_t;

/// The client of a connection, unless it is on a Unix socket.
///
/// # Safety
/// The connection is live.
#[inline(always)]
pub unsafe fn client(connection: *const ngx_connection_t) -> Option<Client> {
    // SAFETY: nginx keeps a whole address of the family that it names.
    unsafe {
        let address = (*connection).sockaddr;
        match i32::from((*address).sa_family) {
            libc::AF_INET => {
                let octets = (*address.cast::<libc::sockaddr_in>())
                    .sin_addr
                    .s_addr
                    .to_ne_bytes();
                Some(IpAddr::from(octets).into())
            }
            libc::AF_INET6 => {
                let octets = (*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr;
                Some(IpAddr::from(octets).to_canonical().into())
            }
            _ => None,
        }
    }
}
