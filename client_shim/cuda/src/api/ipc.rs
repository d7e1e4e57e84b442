//! Memory and events of other processes.

use telewarp_shim::event::Event;
use telewarp_shim::host::Pointer;
use telewarp_shim::memory::ipc::{self, EventTicket, Ticket};
use telewarp_shim::{Address, Error, Handle};

use crate::abi::Out;
use crate::export::exports;

/// `CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS`. A node's devices can always reach each other.
const LAZY_PEER_ACCESS: u32 = 1;

exports!(
    #[since(4010 = "")]
    fn cuIpcGetMemHandle(ticket: Out<Ticket>, address: Pointer) {
        ticket.required()?.set(ipc::offer(address.address())?)
    }

    #[since(4010 = "", 11000 = "_v2")]
    fn cuIpcOpenMemHandle(start: Out<Address>, ticket: Ticket, flags: u32) {
        if flags > LAZY_PEER_ACCESS {
            return Err(Error::InvalidValue);
        }
        start.required()?.set(ipc::open(ticket)?)
    }

    #[since(4010 = "")]
    fn cuIpcCloseMemHandle(start: Pointer) {
        ipc::close(start.address())
    }

    #[since(4010 = "")]
    fn cuIpcGetEventHandle(ticket: Out<EventTicket>, event: Handle<Event>) {
        ticket.set(
            event
                .get()?
                .shared()
                .ok_or(Error::InvalidHandle)?
                .ticket()?,
        )
    }

    #[since(4010 = "")]
    fn cuIpcOpenEventHandle(event: Out<Handle<Event>>, ticket: EventTicket) {
        event.required()?.set(Event::open(&ticket)?)
    }
);
