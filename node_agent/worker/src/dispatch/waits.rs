//! Waits for values in memory. The lane polls: a wait inside a GPU queue would hold up the streams
//! that share the queue, and one of those may be the writer.

use telewarp_protocol::Failure;
use telewarp_protocol::command::{Until, WaitValue};

use super::{Dispatcher, broken};
use crate::{Backend, Rows};

impl<B: Backend> Dispatcher<B> {
    pub(super) fn wait_value(&mut self, command: WaitValue) -> Result<(), Failure> {
        let (address, until) = (command.address, command.until);
        let bytes = until.bytes();
        if !until.comparison.is_known() || !address.0.is_multiple_of(bytes as u64) {
            return Err(broken("a wait has an unknown condition, or is misaligned"));
        }
        self.memory.check(Rows::single(address, bytes as u64))?;
        self.streams.next_work(command.stream)?.queue(move |lane| {
            for pause in Until::pauses() {
                if until.is_met_by(lane.staging.lock().copy_out(lane, address, bytes)?) {
                    break;
                }
                std::thread::sleep(pause);
            }
            Ok(())
        });
        Ok(())
    }
}
