//! Giving a plan its operands, and putting it in a stream.

use telewarp_blas::Type;
use telewarp_blas::lt::{self, Activation, Factor, Matmul};
use telewarp_protocol::command::CallLibrary;
use telewarp_protocol::frame;

use super::epilogue::Epilogue;
use super::plan::Scalars;
use super::{Plan, accepted, require, unsupported};
use crate::Address;
use crate::blas::Result;
use crate::host::Pointer;
use crate::memory::{self, Allocation, mirror};
use crate::stream::Stream;

/// The alignment below which a workspace goes unused.
const WORKSPACE_ALIGNMENT: u64 = 256;

/// The pointers of a call.
pub struct Operands {
    pub alpha: Pointer,
    pub beta: Pointer,
    /// A, B, C and D.
    pub matrices: [Pointer; 4],
    pub workspace: Pointer,
    pub workspace_bytes: u64,
}

/// Checks the starts and sizes of a call's memory, of which that at `output` is written.
fn check_reach(stream: &Stream, extents: &[(Address, u64)], output: Address) -> Result {
    let is_in_reach =
        |&(start, bytes): &_| memory::is_operand(&stream.context, start, bytes, start == output);
    let fault = "an operand is not in memory that the device can use, or runs past its allocation";
    require(extents.iter().all(is_in_reach), fault)
}

/// Sends requests that use this memory.
fn send(stream: &Stream, extents: &[(Address, u64)], requests: Vec<Vec<u8>>) -> Result {
    (extents.iter()).for_each(|(start, _)| mirror::expose(&start.0.to_ne_bytes()));
    let enqueue = |request| stream.enqueue(|stream| CallLibrary { stream, request });
    let all = || requests.into_iter().try_for_each(enqueue);
    match stream.is_capturing() {
        true => Ok(all()?),
        false => Ok(mirror::around_kernels(stream, all)?),
    }
}

impl Operands {
    /// The workspace, or none if it is not plain device memory. No algorithm needs one.
    fn usable_workspace(&self, stream: &Stream) -> (Address, u64) {
        let (start, bytes) = (self.workspace.address(), self.workspace_bytes);
        let is_usable = start.0.is_multiple_of(WORKSPACE_ALIGNMENT)
            && matches!(Allocation::at(start), Ok(Some(found)) if found.on_device())
            && memory::is_operand(&stream.context, start, bytes, true);
        if is_usable {
            (start, bytes)
        } else {
            (Address(0), 0)
        }
    }
}

impl Plan {
    /// Fails unless the node of a stream has the library that this needs.
    pub fn check_node(&self, stream: &Stream) -> Result {
        let (name, title) = match self.types[0].is_complex() {
            true => ("blas", "hipBLAS"),
            false => ("blaslt", "hipBLASLt"),
        };
        match stream.context.device.has_library(name) {
            true => Ok(()),
            false => unsupported(format_args!("on a node without {title}")),
        }
    }

    /// Multiplies. Nothing is sent unless all arguments are valid, and nothing is waited for.
    pub fn run(mut self, stream: &Stream, mut operands: Operands) -> Result {
        self.check_node(stream)?;
        let [rows, columns, _] = self.problem.sizes;
        if [rows, columns, self.problem.batches].contains(&0) {
            return Ok(());
        }
        let needs_beta = self.scalars != Scalars::AlphaVectorBetaZero;
        let is_missing = operands.alpha.is_null() || (needs_beta && operands.beta.is_null());
        require(!is_missing, "alpha or beta is null")?;
        if self.is_swapped {
            operands.matrices.swap(0, 1);
        }
        self.drop_unread(&mut operands)?;
        let output = operands.matrices[3].address();
        if self.types[0].is_complex() {
            let calls = self.complex_calls(&operands)?;
            let mut extents = Vec::new();
            for call in &calls {
                let used = accepted(call.check())?.extents;
                extents.extend(used.iter().map(|it| (it.address, it.bytes)));
            }
            check_reach(stream, &extents, output)?;
            return send(
                stream,
                &extents,
                calls.iter().map(frame::to_bytes).collect(),
            );
        }

        let (call, epilogue) = self.real_call(stream, &operands);
        let mut extents = accepted(call.check())?;
        if let Some(bias) = epilogue.and_then(|it| it.bias) {
            let counts = [rows, columns, self.problem.batches]
                .into_iter()
                .zip(bias.steps);
            let last = counts.map(|(count, step)| (count - 1).saturating_mul(step));
            let elements = last.fold(1, u64::saturating_add);
            extents.push((bias.start, elements.saturating_mul(bias.element.bytes())));
        }
        check_reach(stream, &extents, output)?;
        send(stream, &extents, vec![frame::to_bytes(&call)])?;
        Ok(epilogue.map_or(Ok(()), |it| it.launch(stream, &call))?)
    }

    /// Takes out the matrices that a zero on the host multiplies, which need not exist.
    fn drop_unread(&mut self, operands: &mut Operands) -> Result {
        let (scale, problem) = (self.types[2], &mut self.problem);
        let is_zero = |value: Pointer| scale.is_zero(value.bytes(scale.bytes() as usize));
        if self.scalars == Scalars::Host && is_zero(operands.alpha) {
            problem.sizes[2] = 0;
        }
        let [.., c, d] = &mut operands.matrices;
        let is_unread = match self.scalars {
            Scalars::Host | Scalars::AlphaVectorBetaHost => is_zero(operands.beta),
            Scalars::AlphaVectorBetaZero => true,
            // Without C, the program vouches for a zero.
            Scalars::Device => c.is_null(),
        };
        if is_unread {
            *c = *d;
            (problem.leading[2], problem.strides[2]) = (problem.leading[3], problem.strides[3]);
        }
        let layout = |which: usize| (problem.leading[which], problem.strides[which]);
        let is_sound = c.address() != d.address() || layout(2) == layout(3);
        require(is_sound, "C is also D, so must have the same layout")
    }

    /// The message, and what is left for the epilogue's own kernel.
    fn real_call(&self, stream: &Stream, operands: &Operands) -> (Matmul, Option<Epilogue>) {
        let [_, output, scale] = self.types;
        let (alpha, beta) = (operands.alpha, operands.beta);
        let vector = Factor::PerRow(alpha.address());
        let (alpha, beta) = match self.scalars {
            Scalars::Host => (value(alpha, scale), value(beta, scale)),
            Scalars::Device => (Factor::At(alpha.address()), Factor::At(beta.address())),
            Scalars::AlphaVectorBetaZero => (vector, Factor::Value(0)),
            Scalars::AlphaVectorBetaHost => (vector, value(beta, scale)),
        };
        let (workspace, workspace_bytes) = operands.usable_workspace(stream);
        let mut call = Matmul {
            problem: self.problem,
            matrices: operands.matrices.map(Pointer::address),
            alpha,
            beta,
            bias: Address(0),
            workspace,
            workspace_bytes,
        };
        let (bias, activation) = (self.bias, self.activation);
        let is_shared = |stride| stride == 0 || self.problem.batches == 1;
        let is_plain = bias.is_none_or(|it| !self.is_swapped && is_shared(it.steps[2]));
        let has_epilogue = bias.is_some() || activation != Activation::None;
        if has_epilogue && !(is_plain && lt::has_epilogues(scale)) {
            let epilogue = Epilogue {
                output,
                bias,
                activation,
            };
            return (call, Some(epilogue));
        }
        call.problem.activation = activation;
        call.problem.bias_type = bias.map(|it| it.element as u32);
        call.bias = bias.map_or(Address(0), |it| it.start);
        (call, None)
    }
}

/// Reads a real scalar in host memory.
fn value(at: Pointer, scale: Type) -> Factor {
    let (mut bits, bytes) = ([0; 8], scale.bytes() as usize);
    bits[..bytes].copy_from_slice(at.bytes(bytes));
    Factor::Value(u64::from_le_bytes(bits))
}
