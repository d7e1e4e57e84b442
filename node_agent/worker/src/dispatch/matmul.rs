//! cuBLASLt's multiplications.

use telewarp_blas::lt::{self, Factor, Matmul};
use telewarp_protocol::Failure;
use telewarp_protocol::handle::StreamId;

use super::{Dispatcher, broken};
use crate::Backend;

impl<B: Backend> Dispatcher<B> {
    pub(super) fn multiply(&mut self, stream: StreamId, mut call: Matmul) -> Result<(), Failure> {
        let refused = |refusal| broken(format_args!("in a multiplication, {refusal}"));
        let [.., scale] = lt::types(call.problem.types).map_err(refused)?;
        for (start, bytes) in call.check().map_err(refused)? {
            let checked = self.check_operand(start, bytes);
            checked.map_err(|fault| fault.context("an operand of cublasLtMatmul"))?;
        }
        self.streams.next_work(stream)?.queue(move |lane| {
            // The vendor's library takes scalars only from the host. The lane waits for them, and
            // the client does not.
            for factor in [&mut call.alpha, &mut call.beta] {
                if let Factor::At(address) = *factor {
                    let (mut bits, bytes) = ([0; 8], scale.bytes() as usize);
                    let mut staging = lane.staging.lock();
                    bits[..bytes].copy_from_slice(staging.copy_out(lane, address, bytes)?);
                    *factor = Factor::Value(u64::from_le_bytes(bits));
                }
            }
            lane.backend().multiply(&lane.stream, &call)
        });
        Ok(())
    }
}
