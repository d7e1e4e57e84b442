//! A kernel for the epilogues that the node's library lacks: any in double precision, and a bias
//! that runs along D's columns or differs within a batch. It follows the plain multiplication.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_blas::Type;
use telewarp_blas::lt::{Activation, Matmul};

use crate::host::Pointer;
use crate::launch::{Arguments, Manner, Shape};
use crate::module::{Image, Library};
use crate::stream::Stream;
use crate::{Address, Error, Result};

const BLOCK_THREADS: u32 = 256;

/// A vector that is added to D.
#[derive(Clone, Copy)]
pub(super) struct Bias {
    pub start: Address,
    pub element: Type,
    /// Its elements from one of D's rows, columns and batches to the next.
    pub steps: [u64; 3],
}

/// What is done to D after the multiplication.
#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    pub output: Type,
    pub bias: Option<Bias>,
    pub activation: Activation,
}

/// The instructions that read `[%at]` into `%y`, and that write `%x` to `[%d]`.
fn access(element: Type) -> [&'static str; 2] {
    match element {
        Type::F64 => ["ld.f64 %y, [%at];", "st.f64 [%d], %x;"],
        Type::F16 => [
            "ld.b16 %half, [%at]; cvt.f64.f16 %y, %half;",
            "cvt.rn.f16.f64 %half, %x; st.b16 [%d], %half;",
        ],
        Type::BF16 => [
            "ld.b16 %half, [%at]; mov.b32 %single, {%zero, %half}; cvt.f64.f32 %y, %single;",
            "cvt.rn.f32.f64 %single, %x; cvt.rn.bf16.f32 %half, %single; st.b16 [%d], %half;",
        ],
        _ => [
            "ld.f32 %single, [%at]; cvt.f64.f32 %y, %single;",
            "cvt.rn.f32.f64 %single, %x; st.f32 [%d], %single;",
        ],
    }
}

/// The kernel's library for these types of D and of the bias, which lasts as long as the process.
fn library(output: Type, bias: Type) -> Result<Arc<Library>> {
    static LOADED: Mutex<BTreeMap<[u32; 2], Arc<Library>>> = Mutex::new(BTreeMap::new());
    let (mut loaded, key) = (LOADED.lock(), [output as u32, bias as u32]);
    if let Some(known) = loaded.get(&key) {
        return Ok(known.clone());
    }
    let text = include_str!("epilogue.ptx")
        .replace("LOAD_D", access(output)[0])
        .replace("LOAD_BIAS", access(bias)[0])
        .replace("STORE_D", access(output)[1]);
    let library = Library::load(Image::Owned(text.into_bytes()), true)?;
    Ok(loaded.entry(key).or_insert(library).clone())
}

impl Epilogue {
    /// Applies it to the result of `after`, whose extents have been checked.
    pub fn launch(&self, stream: &Stream, after: &Matmul) -> Result {
        let bias = self.bias.unwrap_or(Bias {
            start: Address(0),
            element: self.output,
            steps: [0; 3],
        });
        let (problem, [.., d]) = (&after.problem, after.matrices);
        let [rows, columns, _] = problem.sizes;
        let count = (rows * columns).saturating_mul(problem.batches);
        let in_bytes = |steps: [u64; 3], of: Type| steps.map(|it| it.wrapping_mul(of.bytes()));
        let words = [
            &[d.0, rows, columns, count][..],
            &in_bytes([1, problem.leading[3], problem.strides[3]], self.output),
            &[bias.start.0],
            &in_bytes(bias.steps, bias.element),
            &[self.activation as u64],
        ]
        .concat();
        let each = Vec::from_iter(words.iter().map(Pointer::to));
        let arguments = Arguments {
            each: Pointer::to(&each[..]),
            extra: Pointer::NULL,
        };
        let blocks = u32::try_from(count.div_ceil(BLOCK_THREADS.into()));
        let shape = Shape {
            grid: [blocks.map_err(|_| Error::InvalidValue)?, 1, 1],
            block: [BLOCK_THREADS, 1, 1],
            dynamic_shared_bytes: 0,
        };
        let kernel = library(self.output, bias.element)?.kernel("epilogue")?;
        let function = kernel.function_in(&stream.context)?;
        stream.launch(function.handle(), shape, arguments, Manner::default())
    }
}
