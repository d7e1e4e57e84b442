//! What comes back on a link: the worker's answers and notices, and the agent's last word.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use quinn::RecvStream;

use super::Shared;
use super::pacing::{Pace, at_most};
use crate::Failure;
use crate::command::{Aborting, LibraryNotice, Patch, Printed, Throttle, Translated};
use crate::frame::{Done, Frame, FrameReader};
use crate::handle::Number;
use crate::stats::Counter;
use crate::wire::Frames;

/// How long a broken connection waits for the worker or the agent to say why it broke.
const EXPLANATION_TIME: Duration = Duration::from_millis(300);

/// What the thread that drives the wire keeps from one delivery to the next.
struct Inbound {
    frames: Frames,
    /// Whether an [`Aborting`] is still to be answered.
    is_aborting: bool,
    is_cut: bool,
    /// Nothing is passed on after a frame that could not be taken.
    is_broken: bool,
}

impl Shared {
    /// Serves the link until it fails. `epitaph` is the rest of the reply to `Attach`, where the
    /// agent says why the worker ended. It must be called inside the runtime.
    pub(super) fn start(self: &Arc<Self>, frames: Frames, mut epitaph: FrameReader<RecvStream>) {
        // The wire's callback must not keep the wire alive, so the task owns what it uses.
        let inbound = Mutex::new(Inbound {
            frames,
            is_aborting: false,
            is_cut: false,
            is_broken: false,
        });
        let both = Arc::new((self.clone(), inbound));
        let weak = Arc::downgrade(&both);
        self.wire.on_news(move || {
            if let Some((shared, inbound)) = weak.upgrade().as_deref() {
                let (_delivering, inbound) = (shared.delivering.lock(), &mut *inbound.lock());
                if let Err(failure) = at_most(Pace::Nothing, || shared.take_news(inbound)) {
                    inbound.is_broken = true;
                    shared.fail_unless_explained(failure);
                }
            }
        });
        tokio::spawn(async move {
            let shared = &both.0;
            let last_word = async {
                match epitaph.expect().await?.decode_reply::<Done>() {
                    Ok(Done) => Ok(super::closed()),
                    Err(failure) => Err(failure),
                }
            };
            let unexplained = async {
                shared.broken.notified().await;
                tokio::time::sleep(EXPLANATION_TIME).await;
                Err(shared.breakage.wait().clone())
            };
            let outcome: Result<Failure, Failure> = tokio::select! {
                outcome = last_word => outcome,
                outcome = unexplained => outcome,
            };
            let outcome = outcome.map_err(|failure| crate::quic::blame_cut(&shared.agent, failure));
            shared.fail(outcome.unwrap_or_else(|failure| failure.context("the GPU's node")));
        });
    }

    fn take_news(&self, inbound: &mut Inbound) -> Result<(), Failure> {
        if inbound.is_broken || self.failure.get().is_some() {
            return Ok(());
        }
        while let Some(frame) = inbound.frames.try_next()? {
            (self.counters).add(Counter::BytesReceived, frame.size() as u64);
            if frame.is::<Aborting>() {
                inbound.is_aborting = true;
            } else {
                self.take_frame(frame)?;
            }
            self.check()?;
        }
        if inbound.is_aborting
            && let Some(writer) = self.wire.try_reserve_bulk()
        {
            inbound.is_aborting = false;
            writer.name(Number::NONE, 0)?;
        }
        self.take_downloads()?;
        if inbound.is_cut != self.wire.is_cut() {
            inbound.is_cut = !inbound.is_cut;
            tell_of_cut(inbound.is_cut);
        }
        self.wire.failure().cloned().map_or(Ok(()), Err)
    }

    fn take_frame(&self, frame: Frame<'_>) -> Result<(), Failure> {
        if frame.number != Number::NONE {
            let on_reply = self.unanswered.lock().remove(&frame.number);
            on_reply.ok_or_else(|| frame.unexpected())?(Ok(frame));
            self.printed.count_notice();
        } else if frame.is::<Translated>() {
            self.counters.add(Counter::KernelsTranslated, 1);
        } else if frame.is::<Printed>() {
            self.printed.add(frame.decode()?);
        } else if frame.is::<Patch>() {
            self.take_patch(frame.decode()?)?;
        } else if frame.is::<LibraryNotice>() {
            self.take_library_notice(frame.decode()?);
        } else if frame.is::<Throttle>() {
            let Throttle { is_on } = frame.decode()?;
            self.is_throttled.store(is_on, Ordering::Relaxed);
        } else {
            self.fail(frame.decode()?);
        }
        Ok(())
    }
}

/// Says why the program stands still, if somebody is watching. A pipe could be full, and block.
fn tell_of_cut(is_cut: bool) {
    let line = match is_cut {
        true => "telewarp: the GPU's node does not answer; waiting for the network to come back\n",
        false => "telewarp: the GPU's node answers again; nothing was lost\n",
    };
    let mut stderr = std::io::stderr();
    if stderr.is_terminal() {
        let _ = stderr.write_all(line.as_bytes());
    }
}
