//! Commands that call the device's libraries.

use telewarp_protocol::Failure;
use telewarp_protocol::command::CallLibrary;

use super::{Dispatcher, broken};
use crate::Backend;

impl<B: Backend> Dispatcher<B> {
    pub(super) fn call_library(&mut self, _: CallLibrary) -> Result<(), Failure> {
        Err(broken("it called a library that this node does not offer"))
    }
}
