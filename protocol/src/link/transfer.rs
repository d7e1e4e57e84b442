//! Copies between host and device. Small ones ride in the command stream; each large one gets a
//! QUIC stream of its own, so that it holds up nothing else.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pollster::block_on;
use quinn::RecvStream;
use tokio::sync::oneshot;

use super::{Link, Shared};
use crate::command::{
    Data, Download, Hold, MAX_INLINE_BYTES, ModuleText, Read, Release, Upload, Write,
};
use crate::frame::lost;
use crate::handle::{Address, ModuleId, Number, StreamId};
use crate::stats::Counter;
use crate::{Failure, FailureKind};

/// The downloads whose streams have not arrived yet.
pub(super) type Downloads = Mutex<HashMap<Number, oneshot::Sender<RecvStream>>>;

/// An upload that has its place in a stream, which waits for the data.
#[must_use = "the stream waits until the data is sent"]
pub struct PendingUpload {
    shared: Arc<Shared>,
    number: Number,
}

impl PendingUpload {
    /// Sends the data, which must have the length that was announced.
    pub fn send(self, data: &[u8]) -> Result<(), Failure> {
        self.shared.send_bulk(data, || Ok(self.number))
    }
}

impl Link {
    /// Does an [`upload`](Self::upload) without the cache.
    pub(super) fn upload_plainly(
        &self,
        stream: StreamId,
        address: Address,
        data: &[u8],
    ) -> Result<(), Failure> {
        if data.len() > MAX_INLINE_BYTES {
            let command = upload(stream, address, data.len());
            return self.shared.send_bulk(data, || self.send(&command));
        }
        let data = data.to_vec();
        self.send(&Write {
            stream,
            address,
            data,
        })?;
        Ok(())
    }

    /// Gives an upload its place in a stream now, for data that is read and sent later.
    pub fn begin_upload(
        &self,
        stream: StreamId,
        address: Address,
        bytes: usize,
    ) -> Result<PendingUpload, Failure> {
        let number = self.send(&upload(stream, address, bytes))?;
        let shared = self.shared.clone();
        Ok(PendingUpload { shared, number })
    }

    /// Sends some of a module's PTX without the cache.
    pub(super) fn send_text_plainly(&self, module: ModuleId, text: &[u8]) -> Result<(), Failure> {
        for piece in text.chunks(MAX_INLINE_BYTES) {
            let text = piece.to_vec();
            self.send(&ModuleText { module, text })?;
        }
        Ok(())
    }

    /// Fills `into` from the device in stream order, and waits for that: one round trip.
    pub fn download(
        &self,
        stream: StreamId,
        address: Address,
        into: &mut [u8],
    ) -> Result<(), Failure> {
        let bytes = into.len();
        if bytes <= MAX_INLINE_BYTES {
            let reply = self.call(&read(stream, address, bytes));
            into.copy_from_slice(&exactly(bytes, reply)?);
            return Ok(());
        }
        let shared = &self.shared;
        let arrival = shared.begin_download(stream, address, bytes)?;
        shared.counters.add(Counter::RoundTrips, 1);
        let sink = |offset, piece: &[u8]| into[offset..][..piece.len()].copy_from_slice(piece);
        block_on(shared.receive(arrival, bytes, sink))
    }

    /// Starts a download in stream order and does not wait for it.
    ///
    /// `sink` gets each piece with its offset, and is dropped after the last one or when the link
    /// fails. That happens before anything later in the stream is reported as done. It runs on
    /// the network thread, so it must neither block nor use the link.
    pub fn download_later(
        &self,
        stream: StreamId,
        address: Address,
        bytes: usize,
        mut sink: impl FnMut(usize, &[u8]) + Send + 'static,
    ) -> Result<(), Failure> {
        if bytes <= MAX_INLINE_BYTES {
            let shared = self.shared.clone();
            let deliver = move |reply| match exactly(bytes, reply) {
                Ok(data) => sink(0, &data),
                Err(failure) => shared.fail(failure),
            };
            self.request(&read(stream, address, bytes), deliver)?;
            return Ok(());
        }
        // Replies could overtake the data, which has a stream of its own: hence the hold.
        let arrival = self.shared.begin_download(stream, address, bytes)?;
        let hold = self
            .shared
            .enqueue(&Hold { stream }, Some(Box::new(|_| ())));
        let shared = self.shared.clone();
        self.shared.runtime.spawn(async move {
            shared.receive(arrival, bytes, sink).await?;
            shared.enqueue(&Release { hold: hold? }, None)
        });
        Ok(())
    }
}

impl Shared {
    /// Sends data for the command that `announce` names. That is called once a QUIC stream is
    /// open, so that later uploads cannot take every stream while this one is first in line.
    fn send_bulk(
        self: &Arc<Self>,
        data: &[u8],
        announce: impl FnOnce() -> Result<Number, Failure>,
    ) -> Result<(), Failure> {
        block_on(self.unless_failed(async {
            let mut stream = self.worker.open_uni().await.map_err(lost)?;
            // Commands go first: one of them may be what lets the worker take this data.
            stream.set_priority(-1).map_err(lost)?;
            let number = announce()?.0.to_le_bytes();
            stream.write_all(&number).await.map_err(lost)?;
            stream.write_all(data).await.map_err(lost)?;
            self.counters.add(Counter::BytesSent, data.len() as u64);
            Ok(())
        }))
    }

    fn begin_download(
        &self,
        stream: StreamId,
        address: Address,
        bytes: usize,
    ) -> Result<oneshot::Receiver<RecvStream>, Failure> {
        self.wait_for_room();
        let command = Download {
            stream,
            address,
            bytes: bytes as u64,
        };
        let (sender, arrival) = oneshot::channel();
        // Locked first, so that the data cannot arrive before it is expected.
        let mut downloads = self.downloads.lock();
        downloads.insert(self.enqueue(&command, None)?, sender);
        Ok(arrival)
    }

    async fn receive(
        self: &Arc<Self>,
        arrival: oneshot::Receiver<RecvStream>,
        bytes: usize,
        mut sink: impl FnMut(usize, &[u8]),
    ) -> Result<(), Failure> {
        self.unless_failed(async move {
            let mut stream = arrival.await.map_err(lost)?;
            let mut offset = 0;
            while let Some(chunk) = stream.read_chunk(usize::MAX, true).await.map_err(lost)? {
                if chunk.bytes.len() > bytes - offset {
                    return Err(wrong_length());
                }
                sink(offset, &chunk.bytes);
                offset += chunk.bytes.len();
            }
            self.counters.add(Counter::BytesReceived, offset as u64);
            (offset == bytes).then_some(()).ok_or_else(wrong_length)
        })
        .await
    }

    /// Hands each stream of bulk data to the download that expects it.
    pub(super) async fn accept_downloads(&self) -> Failure {
        let accept = async || {
            let mut stream = self.worker.accept_uni().await.map_err(lost)?;
            let mut opening = [[0; 8]; 2];
            (stream.read_exact(opening.as_flattened_mut()).await).map_err(lost)?;
            let [number, printed] = opening.map(u64::from_le_bytes);
            self.printed.until(printed).await;
            let number = Number(number);
            let expected = self.downloads.lock().remove(&number);
            let unasked = || FailureKind::PROTOCOL.because("the worker sent data unasked");
            drop(expected.ok_or_else(unasked)?.send(stream));
            Ok(())
        };
        loop {
            if let Err(failure) = accept().await {
                return failure;
            }
        }
    }

    /// Runs a transfer. If it breaks, so does the link, whose failure says why.
    async fn unless_failed(
        self: &Arc<Self>,
        transfer: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        tokio::select! {
            biased;
            result = transfer => match result {
                Ok(()) => Ok(()),
                Err(failure) => {
             self.runtime.spawn(self.clone().fail_unless_explained(failure));
             Err(self.until_failed().await)
         }
            },
            failure = self.until_failed() => Err(failure),
        }
    }
}

fn upload(stream: StreamId, address: Address, bytes: usize) -> Upload {
    Upload {
        stream,
        address,
        bytes: bytes as u64,
    }
}

fn read(stream: StreamId, address: Address, bytes: usize) -> Read {
    Read {
        stream,
        address,
        bytes: bytes as u32,
    }
}

fn exactly(bytes: usize, reply: Result<Data, Failure>) -> Result<Vec<u8>, Failure> {
    let data = reply?.data;
    (data.len() == bytes)
        .then_some(data)
        .ok_or_else(wrong_length)
}

fn wrong_length() -> Failure {
    FailureKind::PROTOCOL.because("the worker sent data of the wrong length")
}
