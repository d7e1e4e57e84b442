//! Waits for values in memory. The lane polls: a wait inside a GPU queue would hold up the streams
//! that share the queue, and one of those may be the writer.

use std::time::Duration;

use telewarp_protocol::Failure;
use telewarp_protocol::command::WaitValue;

use super::{Dispatcher, broken};
use crate::{Backend, Rows};

/// The pause between two looks doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_micros(10), Duration::from_millis(1)];

impl<B: Backend> Dispatcher<B> {
    pub(super) fn wait_value(&mut self, command: WaitValue) -> Result<(), Failure> {
        let (address, until) = (command.address, command.until);
        let bytes = until.bytes();
        if !until.comparison.is_known() || !address.0.is_multiple_of(bytes as u64) {
            return Err(broken("a wait has an unknown condition, or is misaligned"));
        }
        self.memory.check(Rows::single(address, bytes as u64))?;
        self.streams.next_work(command.stream)?.queue(move |lane| {
            let [mut pause, longest] = PAUSES;
            while !until.is_met_by(lane.staging.lock().copy_out(lane, address, bytes)?) {
                std::thread::sleep(pause);
                pause = longest.min(2 * pause);
            }
            Ok(())
        });
        Ok(())
    }
}
