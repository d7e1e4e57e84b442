//! What ties a session's parts into one trace, with no exporter in the program's process.
//!
//! A [`TraceContext`] goes with each call to a scheduler or an agent, whose spans become its
//! children. The program's own [spans](begin) go into a [`Tray`], which `telewarp run` empties.

mod span;
mod tray;

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

pub use self::span::{begin, in_function};
pub use self::tray::{Activity, Record, TRAY_VARIABLE, Tray};

use crate::environment;

/// The variable in which OpenTelemetry passes a context from a process to its children.
pub const PARENT_VARIABLE: &str = "TRACEPARENT";

/// The span that a call is made in. As text it is a W3C `traceparent`.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    /// Whether the caller records this trace.
    pub is_sampled: bool,
}

impl TraceContext {
    /// Reads a `traceparent`. The standard has an invalid one ignored.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let [version] = field(fields.next()?)?;
        let (trace, span) = (field(fields.next()?)?, field(fields.next()?)?);
        let [flags] = field(fields.next()?)?;
        // Later versions may add fields.
        let is_known = version != u8::MAX && (version > 0 || fields.next().is_none());
        (is_known && trace != [0; 16] && span != [0; 8]).then_some(Self {
            trace,
            span,
            is_sampled: flags & 1 == 1,
        })
    }

    /// The span that this process was started in, if any.
    pub fn from_environment() -> Option<Self> {
        Self::parse(&environment::variable(PARENT_VARIABLE)?)
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (hex::encode(self.trace), hex::encode(self.span));
        write!(f, "00-{trace}-{span}-{:02x}", u8::from(self.is_sampled))
    }
}

/// Exactly `N` bytes in lower-case hexadecimal.
fn field<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.contains(char::is_uppercase)).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_context_survives_being_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let context = TraceContext {
                trace: random.u128(1..).to_be_bytes(),
                span: random.u64(1..).to_be_bytes(),
                is_sampled: random.bool(),
            };
            assert_eq!(TraceContext::parse(&context.to_string()), Some(context));
        }
    }

    #[test]
    fn only_valid_parents_are_read() {
        let (trace, span) = ("ab".repeat(16), "cd".repeat(8));
        assert!(TraceContext::parse(&format!("01-{trace}-{span}-03-more")).is_some());
        for text in [
            String::new(),
            format!("00-{trace}-{span}"),
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{trace}ab-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
        ] {
            assert_eq!(TraceContext::parse(&text), None, "{text}");
        }
    }
}
