//! The shapes and types that `mma` and `wmma` exist in, and the decoding of their products.

use telewarp_ptx::{Constant, Operand};

use super::{
    element::Element::{self, B1, Bf16, F16, F32, F64, S4, S8, S32, Tf32},
    layout::{Axis, Layout},
    product::{Matrix, Product},
    sparse::Sparsity,
    synchronised,
};
use crate::{Result, front::Decoder, instructions::rounding::Rounding, ir::Type};

/// M, N and K.
pub type Shape = [u32; 3];

/// The shapes that each kind of factor comes in.
type Shapes = &'static [(Element, &'static [Shape])];

/// The one shape in which a warp computes four products, if its factors are halves.
const QUAD_PAIRS: Shape = [8, 8, 4];

const DENSE: Shapes = &[
    (F16, &[QUAD_PAIRS, [16, 8, 8], [16, 8, 16]]),
    (Bf16, &[[16, 8, 8], [16, 8, 16]]),
    (Tf32, &[[16, 8, 4], [16, 8, 8]]),
    (F64, &[[8, 8, 4]]),
    (S8, &[[8, 8, 16], [16, 8, 16], [16, 8, 32]]),
    (S4, &[[8, 8, 32], [16, 8, 32], [16, 8, 64]]),
    (B1, &[[8, 8, 128], [16, 8, 128], [16, 8, 256]]),
];

const SPARSE: Shapes = &[
    (F16, &[[16, 8, 16], [16, 8, 32]]),
    (Bf16, &[[16, 8, 16], [16, 8, 32]]),
    (Tf32, &[[16, 8, 8], [16, 8, 16]]),
    (S8, &[[16, 8, 32], [16, 8, 64]]),
    (S4, &[[16, 8, 64], [16, 8, 128]]),
];

const DEPTH_16: &[Shape] = &[[16, 16, 16], [8, 32, 16], [32, 8, 16]];

const WMMA: Shapes = &[
    (F16, DEPTH_16),
    (Bf16, DEPTH_16),
    (S8, DEPTH_16),
    (Tf32, &[[16, 16, 8]]),
    (F64, &[[8, 8, 4]]),
    (S4, &[[8, 8, 32]]),
    (B1, &[[8, 8, 128]]),
];

/// `wmma` gives a factor of halves this many registers, however few it needs.
const WMMA_HALF_REGISTERS: usize = 8;

/// Whether a matrix is stored by rows.
pub const ORDERS: &[(&str, bool)] = &[("row", true), ("col", false)];

/// Takes a modifier such as `.m16n8k16`.
pub fn shape(d: &mut Decoder) -> Result<Shape> {
    let parse = |word: &str| {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    };
    d.take(parse).ok_or_else(|| d.unsupported())
}

fn exists(shapes: Shapes, factor: Element, shape: Shape) -> bool {
    let mut all = shapes.iter();
    all.any(|(kind, shapes)| *kind == factor.kind() && shapes.contains(&shape))
}

fn accumulates(factor: Element, sum: Element) -> bool {
    match factor {
        F16 => matches!(sum, F16 | F32),
        Bf16 | Tf32 => sum == F32,
        F64 => sum == F64,
        _ => sum == S32,
    }
}

/// The layout of a factor, whose rows or columns lie along `outer`, or else of an accumulator.
fn tiled(outer: Option<Axis>, element: Element, [m, n, k]: Shape) -> Layout {
    match outer {
        Some(Axis::M) => Layout::factor(Axis::M, m, k, element.bits()),
        Some(axis) => Layout::factor(axis, n, k, element.bits()),
        None => Layout::accumulator(m, n, element.bits()),
    }
}

/// The layout of a `wmma` fragment, if there is such a one. The specification leaves it open.
/// Ours tiles the layout of `mma`, as NVIDIA's does for a 16 × 16 accumulator since Turing.
pub fn wmma_layout(outer: Option<Axis>, element: Element, shape: Shape) -> Option<Layout> {
    let sums = |&(factor, _): &_| exists(WMMA, factor, shape) && accumulates(factor, element);
    let known = match outer {
        Some(_) => exists(WMMA, element, shape),
        None => WMMA.iter().any(sums),
    };
    let layout = known.then(|| tiled(outer, element, shape))?;
    Some(if outer.is_some() && element == F16 {
        layout.repeated(WMMA_HALF_REGISTERS)
    } else {
        layout
    })
}

/// What the modifiers of a product say.
struct Form {
    shape: Shape,
    /// Whether A and B are stored by rows.
    by_rows: [bool; 2],
    /// The types of D, A, B and C.
    elements: [Element; 4],
}

impl Form {
    fn take(d: &mut Decoder, shapes: Shapes) -> Result<Self> {
        synchronised(d)?;
        let shape = shape(d)?;
        let by_rows = [d.require(ORDERS)?, d.require(ORDERS)?];
        let types: Vec<_> = std::iter::from_fn(|| d.choice(Element::NAMES)).collect();
        let elements @ [result, a, b, addend] = match types[..] {
            [result, addend] if d.opcode() == "wmma" => [result, F16, F16, addend],
            [result, a, b, addend] => [result, a, b, addend],
            _ => return Err(d.unsupported()),
        };
        let sums = accumulates(a, result) && accumulates(a, addend);
        if !(exists(shapes, a, shape) && a.kind() == b.kind() && sums) {
            return Err(d.unsupported());
        }
        Ok(Self {
            shape,
            by_rows,
            elements,
        })
    }

    /// Takes the remaining modifiers and the registers, and appends the product.
    fn push(
        &self,
        d: &mut Decoder,
        sparsity: Option<Sparsity>,
        layout: impl Fn(Option<Axis>, Element) -> Option<Layout>,
    ) -> Result<()> {
        let [result, a, b, addend] = self.elements;
        let (mut logic, mut rounding) = (None, Rounding::Nearest);
        if a == B1 {
            logic = Some(d.require(&[("xor", "xor"), ("and", "and")])?);
            d.require(&[("popc", ())])?;
        } else if a == F64 {
            rounding = d.choice(Rounding::MODIFIERS).unwrap_or(rounding);
        }
        let may_saturate = matches!(a.kind(), S4 | S8) || a == F16 && d.opcode() == "wmma";
        let saturates = may_saturate && d.flag("satfinite");
        let matrix = |outer, element| {
            let layout = layout(outer, element).ok_or_else(|| d.unsupported());
            layout.map(|layout| Matrix { element, layout })
        };
        let op = Product {
            a: matrix(Some(Axis::M), a)?,
            b: matrix(Some(Axis::N), b)?,
            c: matrix(None, addend)?,
            d: matrix(None, result)?,
            sparsity,
            logic,
            rounding,
            saturates,
        };
        let outputs = d.output_vector(0, result.register(), op.d.layout.registers())?;
        let mut inputs = d.input_vector(1, a.register(), op.a_registers())?;
        inputs.extend(d.input_vector(2, b.register(), op.b.layout.registers())?);
        inputs.extend(d.input_vector(3, addend.register(), op.c.layout.registers())?);
        if op.sparsity.is_some() {
            inputs.push(d.input(4, Type::B32)?);
        }
        d.push(op, outputs, inputs);
        Ok(())
    }

    fn sparsity(&self, d: &mut Decoder) -> Result<Sparsity> {
        let selector = match *d.operand(5)? {
            Operand::Constant(Constant::Int(selector)) => u32::try_from(selector).ok(),
            _ => None,
        };
        selector
            .map(|selector| Sparsity::new(self.elements[1], self.shape[2], selector))
            .filter(|it| it.selector < it.metadata.extent(Axis::Replica))
            .ok_or_else(|| d.invalid("this shape has no such sparsity selector"))
    }
}

/// `mma` and `mma.sp`
pub fn mma(d: &mut Decoder) -> Result<()> {
    let sparse = d.any(&["sp", "sp::ordered_metadata"]);
    let form = Form::take(d, if sparse { SPARSE } else { DENSE })?;
    let sparsity = sparse.then(|| form.sparsity(d)).transpose()?;
    let quad_pairs = form.shape == QUAD_PAIRS && form.elements[1] == F16;
    form.push(d, sparsity, |outer, element| match outer {
        _ if !quad_pairs => {
            (form.by_rows == [true, false]).then(|| tiled(outer, element, form.shape))
        }
        Some(Axis::M) => Some(Layout::quad_pair_factor(Axis::M, form.by_rows[0])),
        Some(axis) => Some(Layout::quad_pair_factor(axis, !form.by_rows[1])),
        None => Some(Layout::quad_pair_accumulator(element.bits())),
    })
}

/// `wmma.mma`. A fragment's layout does not depend on the order that it was stored in.
pub fn wmma(d: &mut Decoder) -> Result<()> {
    let form = Form::take(d, WMMA)?;
    form.push(d, None, |outer, element| {
        wmma_layout(outer, element, form.shape)
    })
}
