//! Multiplications by hipBLASLt.
//!
//! Only what ROCm 6 and 7 have in common is used. In ROCm 6, `hipblasLtMatmul` ignores a layout's
//! order and takes any pointer mode but the host's for a vector of alphas, so matrices arrive here
//! in column order and scalars by value.

use std::collections::HashMap;
use std::ptr;

use telewarp_blas::Type;
use telewarp_blas::lt::{self, Activation, Factor, Matmul, Problem};
use telewarp_protocol::{Failure, FailureKind};
use telewarp_worker::Library;

use super::Shared;
use crate::stream::Stream;

/// A stream forgets its plans when it has this many.
const MOST_PLANS: usize = 1024;

const LAYOUT_BATCH_COUNT: u64 = 0;
const LAYOUT_STRIDED_BATCH_OFFSET: u64 = 1;
const DESC_TRANSA: u64 = 0;
const DESC_TRANSB: u64 = 1;
const DESC_EPILOGUE: u64 = 2;
const DESC_BIAS_POINTER: u64 = 3;
const DESC_BIAS_DATA_TYPE: u64 = 4;
const DESC_POINTER_MODE: u64 = 13;
const PREF_MAX_WORKSPACE_BYTES: u64 = 1;
const POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST: i32 = 4;
const OP_N: i32 = 111;
const OP_T: i32 = 112;
const EPILOGUE_DEFAULT: u32 = 1;
const EPILOGUE_RELU: u32 = 2;
const EPILOGUE_BIAS: u32 = 4;
const EPILOGUE_GELU: u32 = 32;
const COMPUTE_32F: u64 = 2;
const COMPUTE_64F: u64 = 7;
const COMPUTE_32I: u64 = 9;

/// What hipBLASLt keeps for one stream.
#[derive(Default)]
pub struct State {
    /// By problem, whether alpha is a vector, and the size of the workspace.
    plans: HashMap<(Problem, bool, u64), Plan>,
    handle: Option<Object>,
}

/// The descriptors of a problem, and the kernel that hipBLASLt's heuristic chose for it.
struct Plan {
    operation: Object,
    layouts: [Object; 4],
    /// A `hipblasLtMatmulHeuristicResult_t`, which starts with the algorithm.
    choice: [u64; 7],
}

/// A handle or a descriptor, which is destroyed when this is dropped.
struct Object {
    library: &'static Shared,
    /// What the names of its functions start with.
    stem: &'static str,
    raw: u64,
}

/// A pointer as an argument.
fn word<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

impl Object {
    fn create(stem: &'static str, integers: &[u64]) -> Result<Self, Failure> {
        let (library, mut raw) = (Shared::get(Library::BlasLt)?, 0);
        let arguments = [&[word(&raw mut raw)], integers].concat();
        // SAFETY: each `Create` takes the place of its result, and then only integers.
        unsafe { library.call(&format!("{stem}Create"), &arguments) }?;
        Ok(Self { library, stem, raw })
    }

    fn set<T>(&self, attribute: u64, value: T) -> Result<(), Failure> {
        let arguments = [self.raw, attribute, word(&value), size_of::<T>() as u64];
        let function = format!("{}SetAttribute", self.stem);
        // SAFETY: the descriptor is alive, and the value has that size.
        unsafe { self.library.call(&function, &arguments) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let function = format!("{}Destroy", self.stem);
        // SAFETY: the object is alive until here.
        let _ = unsafe { self.library.call(&function, &[self.raw]) };
    }
}

impl Plan {
    fn new(handle: &Object, call: &Matmul, types: [Type; 3]) -> Result<Self, Failure> {
        let (problem, [input, output, scale]) = (&call.problem, types);
        let layout = |which: usize, element: Type| {
            let [rows, columns] = problem.shapes()[which];
            let arguments = [element as u64, rows, columns, problem.leading[which]];
            let layout = Object::create("hipblasLtMatrixLayout", &arguments)?;
            layout.set(LAYOUT_BATCH_COUNT, problem.batches as i32)?;
            layout.set(LAYOUT_STRIDED_BATCH_OFFSET, problem.strides[which])?;
            Ok::<_, Failure>(layout)
        };
        let layouts = [
            layout(0, input)?,
            layout(1, input)?,
            layout(2, output)?,
            layout(3, output)?,
        ];
        let operation = describe(call, scale)?;
        let preference = Object::create("hipblasLtMatmulPreference", &[])?;
        preference.set(PREF_MAX_WORKSPACE_BYTES, call.workspace_bytes)?;

        let (mut choice, mut found) = ([0; 7], 0i32);
        let arguments = [
            &[handle.raw, operation.raw][..],
            &layouts.each_ref().map(|layout| layout.raw),
            &[preference.raw, 1],
            &[word(&raw mut choice), word(&raw mut found)],
        ];
        let function = "hipblasLtMatmulAlgoGetHeuristic";
        // SAFETY: the objects are alive, and there is room for one result.
        unsafe { handle.library.call(function, &arguments.concat()) }?;
        if found == 0 {
            let why = format_args!("the node's hipBLASLt has no kernel for {problem:?}");
            return Err(FailureKind::UNSUPPORTED.because(why));
        }
        Ok(Self {
            operation,
            layouts,
            choice,
        })
    }
}

/// Makes a `hipblasLtMatmulDesc_t`.
fn describe(call: &Matmul, scale: Type) -> Result<Object, Failure> {
    let problem = &call.problem;
    // hipBLASLt has no kernels that add up in half precision.
    let types = match scale {
        Type::F64 => [COMPUTE_64F, Type::F64 as u64],
        Type::I32 => [COMPUTE_32I, Type::I32 as u64],
        _ => [COMPUTE_32F, Type::F32 as u64],
    };
    let operation = Object::create("hipblasLtMatmulDesc", &types)?;
    let [a, b] = problem.transposed.map(|it| if it { OP_T } else { OP_N });
    operation.set(DESC_TRANSA, a)?;
    operation.set(DESC_TRANSB, b)?;
    let mut epilogue = match problem.activation {
        Activation::None => 0,
        Activation::Relu => EPILOGUE_RELU,
        Activation::Gelu => EPILOGUE_GELU,
    };
    if let Some(element) = problem.bias_type {
        epilogue |= EPILOGUE_BIAS;
        operation.set(DESC_BIAS_DATA_TYPE, element)?;
        operation.set(DESC_BIAS_POINTER, call.bias.0)?;
    }
    operation.set(DESC_EPILOGUE, epilogue.max(EPILOGUE_DEFAULT))?;
    if let Factor::PerRow(_) = call.alpha {
        let mode = POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST;
        operation.set(DESC_POINTER_MODE, mode)?;
    }
    Ok(operation)
}

/// Submits a multiplication that the worker has checked, and whose scalars it has read.
pub fn multiply(stream: &Stream, call: &Matmul) -> Result<(), Failure> {
    let types = lt::types(call.problem.types).map_err(|why| FailureKind::INTERNAL.because(why))?;
    let raw_stream = stream.enter()?;
    let State { plans, handle } = &mut stream.handles().lt;
    let handle = match handle {
        Some(handle) => handle,
        None => handle.insert(Object::create("hipblasLt", &[])?),
    };
    let is_vector = matches!(call.alpha, Factor::PerRow(_));
    let key = (call.problem, is_vector, call.workspace_bytes);
    if !plans.contains_key(&key) {
        if plans.len() == MOST_PLANS {
            plans.clear();
        }
        plans.insert(key, Plan::new(handle, call, types)?);
    }
    let plan = &plans[&key];
    if call.problem.bias_type.is_some() {
        plan.operation.set(DESC_BIAS_POINTER, call.bias.0)?;
    }

    let mut values = [0u64; 2];
    let mut pointers = [0; 2];
    for (index, factor) in [call.alpha, call.beta].into_iter().enumerate() {
        values[index] = match factor {
            Factor::Value(bits) if types[2] == Type::F16 => {
                half::f16::from_bits(bits as u16).to_f32().to_bits().into()
            }
            Factor::Value(bits) => bits,
            Factor::PerRow(_) => 0,
            Factor::At(_) => return Err(FailureKind::INTERNAL.because("a scalar was not read")),
        };
        pointers[index] = word(&raw const values[index]);
    }
    if let Factor::PerRow(vector) = call.alpha {
        pointers[0] = vector.0;
    }
    let [a, b, c, d] = [0, 1, 2, 3].map(|it| [call.matrices[it].0, plan.layouts[it].raw]);
    let arguments = [
        &[handle.raw, plan.operation.raw, pointers[0]][..],
        &a,
        &b,
        &[pointers[1]],
        &c,
        &d,
        &[word(ptr::from_ref(&plan.choice)), call.workspace.0],
        &[call.workspace_bytes, word(raw_stream)],
    ];
    // SAFETY: the objects and the scalars are alive, and all device memory has been checked.
    unsafe { handle.library.call("hipblasLtMatmul", &arguments.concat()) }
}
