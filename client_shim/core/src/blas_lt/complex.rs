//! Complex multiplications, which the node's library for descriptors lacks. They have no epilogue,
//! so routines of cuBLAS's catalogue serve: a copy of C to D, then a product in place.

use telewarp_blas::{CallRoutine, Operation, Type};

use super::plan::Scalars;
use super::{Operands, Plan, accepted};
use crate::blas::Result;
use crate::host::Pointer;

const COMPUTE_32F: i64 = 68;
const COMPUTE_64F: i64 = 70;
const GEMM_DEFAULT: i64 = -1;

impl Plan {
    /// The calls for operands that are in the plan's order. C is D if it is not read.
    pub(super) fn complex_calls(&self, operands: &Operands) -> Result<Vec<CallRoutine>> {
        let (problem, element) = (&self.problem, self.types[0]);
        let size = element.bytes() as usize;
        let word = |pointer: Pointer| pointer.address().0 as i64;
        let [m, n, k] = problem.sizes.map(|it| it as i64);
        let [a, b, c, d] = [0, 1, 2, 3].map(|which| {
            let (leading, stride) = (problem.leading[which], problem.strides[which]);
            let start = word(operands.matrices[which]);
            [start, element as i64, leading as i64, stride as i64]
        });
        let is_wide = (problem.leading.iter()).any(|&it| i32::try_from(it).is_err());
        let call = |routine: &str, words, host_scalars| {
            let call = CallRoutine {
                routine: routine.into(),
                is_wide,
                allows_atomics: false,
                words,
                host_scalars,
            };
            accepted(call.check()).map(|_| call)
        };
        let (copy, compute, mut one) = match element {
            Type::C32 => ("Cgeam", COMPUTE_32F, 1f32.to_le_bytes().to_vec()),
            _ => ("Zgeam", COMPUTE_64F, 1f64.to_le_bytes().to_vec()),
        };
        one.resize(size, 0);

        let mut calls = Vec::new();
        for batch in (0..problem.batches as i64).take_while(|_| c[0] != d[0]) {
            let [from, to] = [c, d].map(|[start, _, _, stride]| {
                start.wrapping_add(batch.wrapping_mul(stride).wrapping_mul(size as i64))
            });
            let words = vec![0, 0, m, n, 0, from, c[2], 0, from, c[2], to, d[2]];
            calls.push(call(copy, words, Some(vec![one.clone(), vec![0; size]]))?);
        }
        let operations = [0, 1].map(|it| match (problem.transposed[it], self.conjugated[it]) {
            (false, _) => Operation::None as i64,
            (true, false) => Operation::Transpose as i64,
            (true, true) => Operation::ConjugateTranspose as i64,
        });
        let words = [
            &operations[..],
            &[m, n, k, word(operands.alpha)],
            &a,
            &b,
            &[word(operands.beta)],
            &d,
            &[problem.batches as i64, compute, GEMM_DEFAULT],
        ];
        let values = (self.scalars == Scalars::Host).then(|| {
            [operands.alpha, operands.beta]
                .map(|it| it.bytes(size).to_vec())
                .into()
        });
        calls.push(call("GemmStridedBatchedEx", words.concat(), values)?);
        Ok(calls)
    }
}
