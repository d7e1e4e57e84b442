//! The layer that gives each call a span, and logs how it ended. It never sees a token as text.

use std::task::{Context, Poll};
use std::time::Instant;

use telewarp_protocol::{Failure, FailureKind};
use tower::Service;
use tracing::Instrument;

use super::{Reply, Request, Response};

#[derive(Clone)]
pub struct Trace<S>(pub S);

impl<S> Service<Request> for Trace<S>
where
    S: Service<Request, Response = Response, Error = Failure, Future: Send + 'static>,
{
    type Response = Response;
    type Error = Failure;
    type Future = Reply;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Reply {
        let kind = request.call.kind();
        let span = tracing::info_span!("call", kind, peer = %request.peer, by = ?request.principal);
        let (start, reply) = (Instant::now(), self.0.call(request));
        let traced = async move {
            let (outcome, took) = (reply.await, start.elapsed());
            match &outcome {
                Ok(_) => tracing::trace!(?took, "answered"),
                Err(Failure { kind, message }) if *kind == FailureKind::DENIED => {
                    tracing::info!(why = message, "denied");
                }
                Err(failure) => tracing::debug!(?took, why = failure.message, "failed"),
            }
            outcome
        };
        Box::pin(traced.instrument(span))
    }
}
