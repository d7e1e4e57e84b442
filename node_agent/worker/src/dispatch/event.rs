//! Commands on events. Each record makes a new marker, so that a wait keeps the one it saw.

use telewarp_protocol::Failure;
use telewarp_protocol::command::{
    Elapsed, MeasureEvents, QueryEvent, RecordEvent, SynchronizeEvent, WaitEvent,
};
use telewarp_protocol::frame::Done;
use telewarp_protocol::handle::{ContextId, EventId};

use super::{Dispatcher, not_ready};
use crate::Backend;
use crate::lane::Marker;
use crate::patience::Patience;

/// The most recorded events that one process can have on a node.
pub(super) const MAX_EVENTS: usize = 1 << 20;

/// An event's latest record.
pub(super) struct Event<B: Backend> {
    pub context: ContextId,
    marker: Marker<B>,
}

impl<B: Backend> Dispatcher<B> {
    pub(super) fn record_event(&mut self, command: RecordEvent) -> Result<(), Failure> {
        let context = self.streams.context_of(command.stream)?;
        let marker = (self.streams.next_work(command.stream)?).mark(command.timed)?;
        (self.events).replace(command.event, Event { context, marker })?;
        Ok(())
    }

    pub(super) fn wait_event(&mut self, command: WaitEvent) -> Result<(), Failure> {
        let marker = self.events.get(command.event)?.marker.clone();
        self.streams.next_work(command.stream)?.follow(marker)
    }

    pub(super) fn synchronize_event(&self, command: SynchronizeEvent) -> Result<(), Failure> {
        let marker = &self.events.get(command.event)?.marker;
        if let Some(event) = marker.get()
            && self.mirrors.is_settled()
            && Patience::brief().until(|| self.common.backend.event_is_done(event))?
        {
            return self.answer(Ok(Done));
        }
        let marker = marker.clone();
        let (common, answer) = (self.common.clone(), self.answerer());
        self.common.client.spawn(move || {
            common.backend.synchronize_event(marker.wait())?;
            answer(Ok(Done));
            Ok(())
        });
        Ok(())
    }

    pub(super) fn query_event(&self, command: QueryEvent) -> Result<(), Failure> {
        self.answer_if_done(self.reached(command.event)?.is_some())
    }

    pub(super) fn measure_events(&self, command: MeasureEvents) -> Result<(), Failure> {
        let milliseconds = match (self.reached(command.start)?, self.reached(command.end)?) {
            (Some(start), Some(end)) => self.common.backend.elapsed(start, end),
            _ => Err(not_ready()),
        };
        self.answer(milliseconds.map(|milliseconds| Elapsed { milliseconds }))
    }

    /// The device's event for the latest record, if the device has got there.
    fn reached(&self, event: EventId) -> Result<Option<&B::Event>, Failure> {
        match self.events.get(event)?.marker.get() {
            Some(event) if self.common.backend.event_is_done(event)? => Ok(Some(event)),
            _ => Ok(None),
        }
    }
}
