//! LU and QR factorisations in place, stored as LAPACK stores them, and the solves that use them.

use crate::{Fill, Matrix, Number, Operation, Structure};

/// Factorises a square matrix, and returns the row that each row was exchanged with.
pub fn lu(a: &Matrix, pivoting: bool) -> Vec<usize> {
    let order = a.layout().rows;
    let eliminate = |step: usize| {
        let size = |row| a.get(row, step).abs1();
        let candidates = step..if pivoting { order } else { step };
        let pivot_row = candidates.fold(step, |best, row| match size(row) > size(best) {
            true => row,
            false => best,
        });
        for column in 0..order {
            let (upper, lower) = (a.get(step, column), a.get(pivot_row, column));
            a.set(step, column, lower);
            a.set(pivot_row, column, upper);
        }
        let pivot = a.get(step, step);
        for row in step + 1..order {
            if pivot != Number::ZERO {
                a.set(row, step, a.get(row, step) / pivot);
            }
            for column in step + 1..order {
                let taken = a.get(row, step) * a.get(step, column);
                a.set(row, column, a.get(row, column) - taken);
            }
        }
        pivot_row
    };
    (0..order).map(eliminate).collect()
}

/// Where the first zero on the diagonal is, which makes a triangular factor singular.
pub fn first_zero(a: &Matrix) -> Option<usize> {
    (0..a.layout().rows.min(a.layout().columns)).find(|&step| a.get(step, step) == Number::ZERO)
}

/// Solves for `x` in place with the matrix that [`lu`] factorised, after `operation`.
pub fn solve_lu(factors: &Matrix, pivots: &[usize], operation: Operation, x: &mut [Number]) {
    let lower = factors.corner(x.len(), Fill::Lower, Structure::UnitDiagonal);
    let upper = factors.corner(x.len(), Fill::Upper, Structure::Plain);
    let exchanges = pivots.iter().copied().enumerate();
    if operation == Operation::None {
        exchanges.for_each(|(row, other)| x.swap(row, other));
        lower.solve(x);
        upper.solve(x);
    } else {
        upper.apply(operation).solve(x);
        lower.apply(operation).solve(x);
        exchanges.rev().for_each(|(row, other)| x.swap(row, other));
    }
}

/// Factorises a matrix by Householder reflections, and returns their scales.
pub fn qr(a: &Matrix) -> Vec<Number> {
    let (rows, columns) = (a.layout().rows, a.layout().columns);
    let reflect_column = |step: usize| {
        let head = a.get(step, step);
        let tail = Number::norm(a.column(step).skip(step + 1));
        if tail == 0.0 && head.im == 0.0 {
            return Number::ZERO;
        }
        let diagonal = Number::real(-libm::hypot(head.abs(), tail).copysign(head.re));
        a.set(step, step, diagonal);
        for row in step + 1..rows {
            a.set(row, step, a.get(row, step) / (head - diagonal));
        }
        let scale = (diagonal - head) / diagonal;
        for column in step + 1..columns {
            let mut x: Vec<_> = a.column(column).collect();
            reflect(a, step, scale.conj(), &mut x);
            a.set_column(column, x);
        }
        scale
    };
    (0..rows.min(columns)).map(reflect_column).collect()
}

/// Applies to `x` the reflection whose vector is below the diagonal in column `step`.
fn reflect(a: &Matrix, step: usize, scale: Number, x: &mut [Number]) {
    let vector = || std::iter::once(Number::ONE).chain(a.column(step).skip(step + 1));
    let along = vector().zip(&x[step..]).map(|(v, x)| v.conj() * *x);
    let along = scale * along.sum();
    for (v, x) in vector().zip(&mut x[step..]) {
        *x = *x - v * along;
    }
}

/// With a tall matrix that [`qr`] factorised, finds the least-squares solution; with its adjoint,
/// the shortest solution. `x` has an element for each row, and starts and ends with the vectors.
pub fn solve_qr(factors: &Matrix, scales: &[Number], adjoint: bool, x: &mut [Number]) {
    let order = scales.len();
    let upper = factors.corner(order, Fill::Upper, Structure::Plain);
    let reflections = scales.iter().enumerate();
    if adjoint {
        upper.apply(Operation::Adjoint).solve(&mut x[..order]);
        x[order..].fill(Number::ZERO);
        (reflections.rev()).for_each(|(step, scale)| reflect(factors, step, *scale, x));
    } else {
        reflections.for_each(|(step, scale)| reflect(factors, step, scale.conj(), x));
        upper.solve(&mut x[..order]);
    }
}
