//! Which interface ranks listen on, and how they introduce themselves.
//!
//! Every connection opens with the communicator's [`Secret`]. One that does not is dropped, and
//! disturbs nobody.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use crate::error::{Error, Result};

/// How long a connection may take to open, and then to introduce itself.
const PATIENCE: Duration = Duration::from_secs(10);

/// The random number that the ranks of one communicator share.
pub type Secret = [u8; 8];

/// Bytes that nobody can guess.
pub fn random() -> Result<[u8; 8]> {
    let mut bytes = [0; 8];
    // SAFETY: the pointer and the length are those of one array.
    if unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) } < 0 {
        (File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut bytes)))
            .map_err(Error::io("get random bytes"))?;
    }
    Ok(bytes)
}

/// A listener's address, as it travels.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Address {
    ip: [u8; 16],
    port: [u8; 2],
}

/// A structure that travels as its own bytes.
///
/// # Safety
/// It must be `repr(C)` and made of byte arrays alone, so that it has no padding and any bytes are
/// a value of it.
pub unsafe trait Plain: Copy {
    fn bytes(&self) -> &[u8] {
        // SAFETY: there is no padding.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }

    /// The value at the start of `bytes`.
    fn parse(bytes: &[u8]) -> Self {
        // SAFETY: the slice is long enough, and any bytes are a value.
        unsafe { (bytes[..size_of::<Self>()].as_ptr().cast::<Self>()).read_unaligned() }
    }
}

impl Address {
    /// Connects to `whom`, and sends the secret and `greeting`.
    pub fn dial(self, secret: Secret, greeting: &impl Plain, whom: &str) -> Result<TcpStream> {
        let ip = Ipv6Addr::from(self.ip).to_canonical();
        let address = SocketAddr::new(ip, u16::from_be_bytes(self.port));
        let dial = || {
            let mut socket = TcpStream::connect_timeout(&address, PATIENCE)?;
            socket.set_nodelay(true)?;
            socket.write_all(&[&secret, greeting.bytes()].concat())?;
            Ok(socket)
        };
        dial().map_err(Error::io(format_args!("reach {whom} at {address}")))
    }
}

/// Takes a waiting connection and its greeting, unless it is a stranger's.
pub fn accept<T: Plain>(listener: &TcpListener, secret: Secret) -> Result<Option<(TcpStream, T)>> {
    let mut socket = match listener.accept() {
        Ok((socket, _)) => socket,
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => return Ok(None),
        Err(error) => return Err(Error::io("accept a connection")(error)),
    };
    let mut bytes = vec![0; secret.len() + size_of::<T>()];
    let heard = (socket.set_nodelay(true))
        .and_then(|()| socket.set_read_timeout(Some(PATIENCE)))
        .and_then(|()| socket.read_exact(&mut bytes));
    let greeting = heard.ok().and_then(|()| bytes.strip_prefix(&secret));
    Ok(greeting.map(|greeting| (socket, T::parse(greeting))))
}

/// Listens on the interface that `NCCL_SOCKET_IFNAME` chooses, or else on loopback.
pub fn listen() -> Result<(TcpListener, Address)> {
    let filter = std::env::var("NCCL_SOCKET_IFNAME").ok();
    let ip = match filter.filter(|filter| !filter.is_empty()) {
        None => IpAddr::from([127, 0, 0, 1]),
        Some(filter) => {
            let all = interfaces().map_err(Error::io("list the network interfaces"))?;
            let chosen = all.into_iter().filter(|(name, _)| admits(&filter, name));
            let reason = format!("no interface matches NCCL_SOCKET_IFNAME={filter}");
            (chosen.map(|(_, ip)| ip).min_by_key(IpAddr::is_ipv6))
                .ok_or_else(|| Error::Internal.because(reason))?
        }
    };
    let listen = || {
        let listener = TcpListener::bind((ip, 0))?;
        let port = listener.local_addr()?.port().to_be_bytes();
        let ip = match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        Ok((listener, Address { ip, port }))
    };
    listen().map_err(Error::io(format_args!("listen on {ip}")))
}

/// A filter is a list of prefixes. A leading `^` inverts it, and then `=` asks for whole names.
fn admits(filter: &str, name: &str) -> bool {
    let (inverted, filter) = (filter.strip_prefix('^')).map_or((false, filter), |it| (true, it));
    let listed = match filter.strip_prefix('=') {
        Some(names) => names.split(',').any(|it| it == name),
        None => (filter.split(',')).any(|it| !it.is_empty() && name.starts_with(it)),
    };
    listed != inverted
}

/// The name and address of each interface that is up.
fn interfaces() -> io::Result<Vec<(String, IpAddr)>> {
    let mut first = std::ptr::null_mut();
    let mut found = Vec::new();
    // SAFETY: the list is libc's until it is freed, and each address is read as its own family.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let at = entry.ifa_addr;
            let ip = match at.as_ref().map(|address| address.sa_family.into()) {
                Some(libc::AF_INET) => {
                    let address = at.cast::<libc::sockaddr_in>().read_unaligned();
                    IpAddr::from(address.sin_addr.s_addr.to_ne_bytes())
                }
                Some(libc::AF_INET6) => {
                    let address = at.cast::<libc::sockaddr_in6>().read_unaligned();
                    IpAddr::from(address.sin6_addr.s6_addr)
                }
                _ => continue,
            };
            let link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            if entry.ifa_flags & libc::IFF_UP as u32 != 0 && !link_local {
                found.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into(), ip));
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::admits;

    #[test]
    fn interface_filters_follow_nccl() {
        for (filter, expected) in [
            ("eth", [true, true, false]),
            ("=eth1", [true, false, false]),
            ("ib,lo", [false, false, true]),
            ("^eth", [false, false, true]),
            ("^=eth1,lo", [false, true, false]),
        ] {
            let admitted = ["eth1", "eth10", "lo"].map(|name| admits(filter, name));
            assert_eq!(admitted, expected, "{filter}");
        }
    }
}
