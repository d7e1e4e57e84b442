//! The dispatcher's short wait for the device.
//!
//! Handing a wait to another thread costs more than a small kernel takes, so the dispatcher first
//! polls. It reads no commands meanwhile, which is why it soon gives up.

use std::time::{Duration, Instant};

use telewarp_protocol::Failure;

/// The longest that one command keeps the dispatcher polling.
const BRIEF: Duration = Duration::from_micros(50);

/// How much longer a command may poll, over all that it waits for.
pub(crate) struct Patience {
    allowed: Duration,
    /// The clock is not read for work that is done at the first look.
    since: Option<Instant>,
}

impl Patience {
    pub fn brief() -> Self {
        Self::of(BRIEF)
    }

    /// Allows one look at each thing.
    pub fn none() -> Self {
        Self::of(Duration::ZERO)
    }

    fn of(allowed: Duration) -> Self {
        Self {
            allowed,
            since: None,
        }
    }

    /// Polls `is_done`, at least once. Returns whether it said yes in time.
    pub fn until(
        &mut self,
        mut is_done: impl FnMut() -> Result<bool, Failure>,
    ) -> Result<bool, Failure> {
        while !is_done()? {
            if self.since.get_or_insert_with(Instant::now).elapsed() >= self.allowed {
                return Ok(false);
            }
            std::hint::spin_loop();
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_patience_has_run_out_each_thing_gets_one_look() {
        let mut patience = Patience::brief();
        assert_eq!(patience.until(|| Ok(false)), Ok(false));
        let mut looks = [false, true].into_iter();
        assert_eq!(patience.until(|| Ok(looks.next().unwrap())), Ok(false));
        assert_eq!(patience.until(|| Ok(looks.next().unwrap())), Ok(true));
    }
}
