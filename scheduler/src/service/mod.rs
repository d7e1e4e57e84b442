//! The QUIC server, and the tower stack between a call and the core.
//!
//! From the outside in: [counting](counted), [tracing](trace), a [timeout](stack), [rate limits](limit),
//! [authentication](authenticate), and the driver. The stack's work ends with a call's first news,
//! so a request may then wait in the queue for as long as it takes.

mod authenticate;
mod connection;
mod console;
mod limit;
mod trace;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use telewarp_protocol::{Failure, FailureKind};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use self::authenticate::Authenticate;
pub use self::connection::serve;
pub use self::console::Console;
use self::limit::{Limiter, RateLimit};
use self::trace::Trace;
use crate::core::{Call, Principal};
use crate::driver::{Driver, Pending, Progress};

/// How long a call may go without an answer or a place in the queue.
const CALL_TIME: Duration = Duration::from_secs(5);

/// A call, and who made it.
struct Request {
    peer: SocketAddr,
    /// Whose the token is, if the replica knows it.
    principal: Option<Principal>,
    call: Call,
}

/// A call's first news, and the source of the rest.
type Response = (Progress, Pending);

type Reply = Pin<Box<dyn Future<Output = Result<Response, Failure>> + Send>>;
type Stack = BoxCloneSyncService<Request, Response, Failure>;

fn stack(driver: &Arc<Driver>) -> Stack {
    let (core, limiter) = (driver.clone(), Arc::new(Limiter::default()));
    let authority = driver.clone();
    let service = ServiceBuilder::new()
        .layer_fn(Trace)
        .map_err(into_failure)
        .timeout(CALL_TIME)
        .layer_fn(|inner| RateLimit::new(inner, limiter.clone()))
        .layer_fn(|inner| Authenticate::new(inner, authority.clone()))
        .service_fn(move |request: Request| {
            let mut pending = core.call(request.call);
            async move { Ok((pending.next().await?, pending)) }
        });
    counted(Stack::new(service), driver.clone())
}

/// Counts each call for the metrics, whichever layer answers it.
fn counted(inner: Stack, driver: Arc<Driver>) -> Stack {
    Stack::new(service_fn(move |request: Request| -> Reply {
        let (kind, driver) = (request.call.kind(), driver.clone());
        let reply = inner.clone().oneshot(request);
        Box::pin(async move {
            let outcome = reply.await;
            driver.counts.call(kind, outcome.as_ref().err());
            outcome
        })
    }))
}

/// Undoes the boxing of the timeout layer, whose only error of its own is that time is up.
fn into_failure(error: BoxError) -> Failure {
    match error.downcast() {
        Ok(failure) => *failure,
        Err(_) => FailureKind::UNAVAILABLE.because(format_args!(
            "the scheduler's store has not answered in {} s",
            CALL_TIME.as_secs()
        )),
    }
}
