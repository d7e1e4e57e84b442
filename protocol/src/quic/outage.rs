//! How long the network may be cut before a session is given up.

use std::time::Duration;

use crate::environment::{self, OUTAGE};
use crate::{Failure, FailureKind};

/// The cut that a session survives unless told otherwise.
pub const DEFAULT_OUTAGE: Duration = Duration::from_secs(60);
/// The longest cut that a client may ask for or a node allow.
pub const MAX_OUTAGE: Duration = Duration::from_secs(3600);

/// Silence lasts longer than the cut that causes it, by the wait for a probe at either end.
const SLACK: Duration = Duration::from_secs(4);

/// The cut that this process wants to survive: `TELEWARP_OUTAGE`, or the default.
pub fn outage() -> Result<Duration, Failure> {
    let Some(text) = environment::variable(OUTAGE) else {
        return Ok(DEFAULT_OUTAGE);
    };
    parse_outage(&text)
        .map_err(|error| FailureKind::INVALID.because(format_args!("{OUTAGE}={text:?}: {error}")))
}

/// The idle time-out with which a connection outlives a cut of `outage`.
pub fn idle_timeout(outage: Duration) -> Duration {
    outage + SLACK
}

/// A text that is not an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a time from 1s to 1h, such as 90s or 5m")]
pub struct BadOutage;

/// Reads a whole number of seconds (`90s` or `90`), minutes (`5m`) or hours (`1h`).
pub fn parse_outage(text: &str) -> Result<Duration, BadOutage> {
    let text = environment::trim(text);
    let (number, unit) = [("s", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let number: u32 = number.trim_end().parse().map_err(|_| BadOutage)?;
    Some(Duration::from_secs(u64::from(number) * unit))
        .filter(|outage| !outage.is_zero() && *outage <= MAX_OUTAGE)
        .ok_or(BadOutage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_are_read_with_their_units() {
        for (text, seconds) in [("90s", 90), ("90", 90), (" 5 m\r\n", 300), ("1h", 3600)] {
            assert_eq!(parse_outage(text), Ok(Duration::from_secs(seconds)));
        }
        for text in ["", "s", "0", "-1s", "61m", "500ms", "1.5m", "99999999999h"] {
            assert_eq!(parse_outage(text), Err(BadOutage), "{text}");
        }
    }
}
