//! The batched solvers, which hipBLAS takes from rocSOLVER. Pivots and steps count from 1.

use telewarp_emulator_blas::{DataType, Layout, Matrix, Number, Operation, factor};

use crate::call::Call;
use crate::operand::{Operand, Place, Problem};
use crate::status::{Result, valid};

/// An array in device memory with `len` integers for each problem, unless it is null.
fn integers(call: &mut Call, len: usize) -> Option<Operand> {
    let address = call.word();
    (address != 0).then(|| Operand {
        layout: Layout::vector(address, DataType::I32, len, 1),
        place: Place::Strided(len as i64),
    })
}

/// The same where null is refused.
fn needed_integers(call: &mut Call, len: usize) -> Option<Operand> {
    let array = integers(call, len);
    call.needs(array.map_or(0, |array| array.layout.address));
    array
}

fn counted_from_one(index: usize) -> Number {
    Number::real((index + 1) as f64)
}

/// Stores the step at which `factors` are singular, or zero, and returns whether they are regular.
fn report(problem: &Problem, info: Option<Operand>, factors: &Matrix) -> bool {
    let zero = factor::first_zero(factors);
    if let Some(info) = info {
        (problem.write(info)).set(0, 0, zero.map_or(Number::ZERO, counted_from_one));
    }
    zero.is_none()
}

/// A pivot outside the matrix, which would send a kernel astray, ends the process.
fn exchanges(problem: &Problem, pivots: Option<Operand>) -> Vec<usize> {
    let Some(pivots) = pivots.map(|pivots| problem.read(pivots)) else {
        return Vec::new();
    };
    let row = |pivot: Number| {
        let row = (pivot.re as usize).wrapping_sub(1);
        assert!(
            row < pivots.layout().rows,
            "pivot {} is outside the matrix",
            pivot.re
        );
        row
    };
    pivots.column(0).map(row).collect()
}

/// `getrfBatched`. Without an array for the pivots, it does not pivot.
pub fn factorise_lu(call: &mut Call) -> Result {
    let n = call.size()?;
    let (a, pivots, info) = (
        call.output_matrix((n, n))?,
        integers(call, n),
        needed_integers(call, 1),
    );
    call.batch_count()?;
    call.run(false, move |problem| {
        let a = problem.write(a);
        let rows = factor::lu(&a, pivots.is_some());
        if let Some(pivots) = pivots {
            (problem.write(pivots)).set_column(0, rows.into_iter().map(counted_from_one));
        }
        report(problem, info, &a);
    })
}

/// `getrsBatched`, which unlike cuBLAS's needs the pivots.
pub fn solve_lu(call: &mut Call) -> Result {
    call.with_info(9, |call| {
        let (operation, n, sides) = (call.operation()?, call.size()?, call.size()?);
        let (a, pivots) = (
            call.input_matrix(Operation::None, (n, n))?,
            needed_integers(call, n),
        );
        let (b, _info) = (call.output_matrix((n, sides))?, call.word());
        call.batch_count()?;
        call.run(b.layout.is_empty(), move |problem| {
            let (a, pivots) = (problem.read(a), exchanges(problem, pivots));
            (problem.write(b)).change_columns(|x| factor::solve_lu(&a, &pivots, operation, x));
        })
    })
}

/// `getriBatched`.
pub fn invert(call: &mut Call) -> Result {
    let n = call.size()?;
    let (a, pivots) = (
        call.input_matrix(Operation::None, (n, n))?,
        integers(call, n),
    );
    let (c, info) = (call.output_matrix((n, n))?, needed_integers(call, 1));
    call.batch_count()?;
    call.run(false, move |problem| {
        let (a, pivots, c) = (
            problem.read(a),
            exchanges(problem, pivots),
            problem.write(c),
        );
        if report(problem, info, &a) {
            c.update(Number::ZERO, |row, column| {
                Number::real((row == column).into())
            });
            c.change_columns(|x| factor::solve_lu(&a, &pivots, Operation::None, x));
        }
    })
}

/// `geqrfBatched`.
pub fn factorise_qr(call: &mut Call) -> Result {
    call.with_info(6, |call| {
        let (m, n) = (call.size()?, call.size()?);
        let (a, (scales, data_type)) = (call.output_matrix((m, n))?, call.pointer()?);
        let scales = call.output(Layout::vector(scales, data_type, m.min(n), 1));
        let _info = call.word();
        call.batch_count()?;
        call.run(a.layout.is_empty(), move |problem| {
            (problem.write(scales)).set_column(0, factor::qr(&problem.write(a)));
        })
    })
}

/// `gelsBatched`.
pub fn least_squares(call: &mut Call) -> Result {
    call.with_info(9, |call| {
        let operation = call.operation()?;
        valid(match call.data_type()?.is_complex() {
            true => operation != Operation::Transpose,
            false => operation != Operation::Adjoint,
        })?;
        let (m, n, sides) = (call.size()?, call.size()?, call.size()?);
        let (a, b) = (
            call.output_matrix((m, n))?,
            call.output_matrix((m.max(n), sides))?,
        );
        let (_info, singular) = (call.word(), needed_integers(call, 1));
        call.batch_count()?;
        // The LQ factors of a wide matrix are the QR factors of its adjoint.
        let tall = if m < n {
            a.map(|a| a.apply(Operation::Adjoint))
        } else {
            a
        };
        let adjoint = (m < n) == (operation == Operation::None);
        call.run(false, move |problem| {
            let tall = problem.write(tall);
            let scales = factor::qr(&tall);
            if report(problem, singular, &tall) {
                (problem.write(b)).change_columns(|x| factor::solve_qr(&tall, &scales, adjoint, x));
            }
        })
    })
}
