//! Who is who. No certificate authority is involved: whoever names a server also names the
//! [`Fingerprint`] of its certificate, and clients prove themselves with a [`Secret`] inside TLS.

mod identity;
mod secret;
mod ticket;

pub(crate) use self::identity::PinnedServer;
pub use self::identity::{Fingerprint, Identity};
pub use self::secret::{Secret, Token};
pub use self::ticket::{DeviceShare, Terms, Ticket, TicketKey, TicketSigner};
