//! Events for a context as a whole. Each goes through a stream that exists for just that.

use std::sync::Arc;

use telewarp_protocol::command::{FollowContext, LeadContext};

use super::Context;
use crate::event::Event;
use crate::graph::capture;
use crate::stream::Stream;
use crate::{Error, Result};

impl Context {
    /// Moves an event to the end of all the context's work so far.
    pub fn record(self: &Arc<Self>, event: &Event) -> Result {
        self.in_own_stream(|own| {
            own.enqueue(|stream| FollowContext { stream })?;
            event.record(own)
        })
    }

    /// Makes all the context's later work wait for an event of any context.
    pub fn wait_for(self: &Arc<Self>, event: &Event) -> Result {
        capture::check_event(event.id).map_err(|_| Error::StreamCaptureUnsupported)?;
        self.in_own_stream(|own| {
            event.hold_up(own)?;
            own.enqueue(|stream| LeadContext { stream })
        })
    }

    fn in_own_stream(self: &Arc<Self>, work: impl FnOnce(&Stream) -> Result) -> Result {
        capture::check_context(self)?;
        let own = Stream::open(self.clone(), false, 0)?;
        work(&own).and(own.close())
    }
}
