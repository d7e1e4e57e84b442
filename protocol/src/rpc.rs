//! Control calls: each has a QUIC stream of its own, with one request and then its answers.

use quinn::{Connection, RecvStream, SendStream};

use crate::Failure;
use crate::frame::{self, Call, FrameReader, Payload, lost};

/// Makes a call and waits for its answer.
pub async fn call<C: Call>(connection: &Connection, request: &C) -> Result<C::Reply, Failure> {
    let mut answers = begin(connection, request).await?;
    answers.expect().await?.decode_reply()
}

/// Makes a call that has several answers, or that lasts. Dropping the reader ends the call.
pub async fn begin<C: Call>(
    connection: &Connection,
    request: &C,
) -> Result<FrameReader<RecvStream>, Failure> {
    let (mut sender, receiver) = connection.open_bi().await.map_err(lost)?;
    frame::write(&mut sender, request).await?;
    Ok(FrameReader::new(receiver))
}

/// Waits for the peer's next call, whose request is the reader's first frame.
pub async fn accept(
    connection: &Connection,
) -> Result<(FrameReader<RecvStream>, Responder), Failure> {
    let (sender, receiver) = connection.accept_bi().await.map_err(lost)?;
    Ok((FrameReader::new(receiver), Responder(sender)))
}

/// The answering end of a call.
pub struct Responder(SendStream);

impl Responder {
    /// Sends one answer.
    pub async fn send<M: Payload>(&mut self, answer: &M) -> Result<(), Failure> {
        frame::write(&mut self.0, answer).await
    }

    /// Sends a failure as the last answer, and waits until the caller has it or is gone.
    pub async fn fail(mut self, failure: &Failure) {
        if self.send(failure).await.is_ok() && self.0.finish().is_ok() {
            self.abandoned().await;
        }
    }

    /// Waits until the caller has ended the call, or is gone.
    pub async fn abandoned(&self) {
        let _ = self.0.stopped().await;
    }
}
