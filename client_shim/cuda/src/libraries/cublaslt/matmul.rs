//! Choosing an algorithm, and multiplying.

use telewarp_shim::Handle;
use telewarp_shim::blas::{Blas, Result, Status};
use telewarp_shim::blas_lt::{self, ALGORITHM_ID, Choice, Descriptor, Operands, Plan};
use telewarp_shim::host::Pointer;
use telewarp_shim::stream::Stream;

use crate::abi::Out;
use crate::libraries::functions;

type Algorithm = Descriptor<blas_lt::Algorithm>;
type Layout = Descriptor<blas_lt::Layout>;
type Operation = Descriptor<blas_lt::Operation>;

functions!(
    type Failure = Status;

    fn cublasLtMatmul(
        handle: Handle<Blas>,
        operation: Operation,
        alpha: Pointer,
        a: Pointer,
        a_layout: Layout,
        b: Pointer,
        b_layout: Layout,
        beta: Pointer,
        c: Pointer,
        c_layout: Layout,
        d: Pointer,
        d_layout: Layout,
        algorithm: Algorithm,
        workspace: Pointer,
        workspace_bytes: u64,
        stream: Handle<Stream>,
    ) {
        let stream = blas_lt::stream(handle, stream)?;
        if !algorithm.is_null() {
            algorithm.check()?;
        }
        let operands = Operands {
            alpha,
            beta,
            matrices: [a, b, c, d],
            workspace,
            workspace_bytes,
        };
        Plan::new(&operation, &[a_layout, b_layout, c_layout, d_layout])?.run(&stream, operands)
    }

    fn cublasLtMatmulAlgoGetHeuristic(
        handle: Handle<Blas>,
        operation: Operation,
        a: Layout,
        b: Layout,
        c: Layout,
        d: Layout,
        preference: Descriptor<blas_lt::Preference>,
        room: i32,
        choices: Out<Choice>,
        found: Out<i32>,
    ) {
        found.set(0)?;
        check(handle, &operation, &[a, b, c, d])?;
        preference.check()?;
        offer(Choice::only()?, room, choices, found)
    }

    fn cublasLtMatmulAlgoCheck(
        handle: Handle<Blas>,
        operation: Operation,
        a: Layout,
        b: Layout,
        c: Layout,
        d: Layout,
        algorithm: Algorithm,
        result: Out<Choice>,
    ) {
        check(handle, &operation, &[a, b, c, d])?;
        Ok(result.set(Choice::of(&algorithm)?)?)
    }

    fn cublasLtMatmulAlgoGetIds(
        handle: Handle<Blas>,
        compute: i32,
        scale: u32,
        a: u32,
        b: u32,
        c: u32,
        d: u32,
        room: i32,
        ids: Out<i32>,
        found: Out<i32>,
    ) {
        handle.get()?;
        match blas_lt::check_types(compute, scale, [a, b, c, d]) {
            Ok(()) => offer(ALGORITHM_ID, room, ids, found),
            Err(_) => Ok(found.set(0)?),
        }
    }

    fn cublasLtMatmulAlgoInit(
        handle: Handle<Blas>,
        compute: i32,
        scale: u32,
        a: u32,
        b: u32,
        c: u32,
        d: u32,
        id: i32,
        algorithm: Algorithm,
    ) {
        handle.get()?;
        blas_lt::check_types(compute, scale, [a, b, c, d])?;
        algorithm.init_algorithm(id)
    }

    fn cublasLtMatmulAlgoCapGetAttribute(
        algorithm: Algorithm,
        attribute: u32,
        to: Pointer,
        room: usize,
        size: Pointer,
    ) {
        algorithm.capability(attribute, to, room, size)
    }
);

/// Fails unless the current device can do a multiplication.
fn check(handle: Handle<Blas>, operation: &Operation, layouts: &[Layout; 4]) -> Result {
    let stream = blas_lt::stream(handle, Handle::NULL)?;
    Plan::new(operation, layouts)?.check_node(&stream)
}

/// Answers a request for up to `room` candidates with the only one.
fn offer<T>(only: T, room: i32, first: Out<T>, found: Out<i32>) -> Result {
    if room < 1 {
        return Err(Status::InvalidValue);
    }
    first.set(only)?;
    Ok(found.set(1)?)
}
