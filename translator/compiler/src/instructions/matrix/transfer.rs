//! Moves matrices without computing: `ldmatrix`, `movmatrix`, `wmma.load` and `wmma.store`.

use super::{
    WHOLE_WARP,
    element::Element,
    forms::{self, ORDERS},
    fragment::{Fragment, exchange, pack},
    layout::{Axis, Layout, Place, TILE, evaluate, fixed_part, varying_part},
    synchronised,
};
use crate::{
    Result,
    front::Decoder,
    instructions::memory,
    ir::{Access, Input, Meaning, Operation, Space, Type},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

/// The 8 × 8 matrix of 16-bit elements that fills one register.
fn square() -> Layout {
    Layout::accumulator(TILE, TILE, 16)
}

fn take_square(d: &mut Decoder) -> Result<()> {
    synchronised(d)?;
    d.require(&[("m8n8", ())])?;
    d.require(&[("b16", ())])
}

fn transposed(mut place: Place) -> Place {
    (place[Axis::M], place[Axis::N]) = (place[Axis::N], place[Axis::M]);
    place
}

fn load(b: &Builder, pointer: Value, ty: Ty) -> Value {
    let align = ty.bits() / 8;
    b.assign(ty, format_args!("load {ty}, {pointer}, align {align}"))
}

/// Keeps LLVM from moving a lane's own accesses past those that it makes for the warp. It costs
/// no instruction.
fn order_accesses(b: &Builder) {
    b.fence(Scope::Wave, Ordering::AcquireRelease);
}

/// `movmatrix`
#[derive(Debug)]
struct Transpose;

pub fn transpose(d: &mut Decoder) -> Result<()> {
    take_square(d)?;
    d.require(&[("trans", ())])?;
    d.simple(Transpose, Type::B32, &[Type::B32])
}

impl Operation for Transpose {
    fn meaning(&self) -> Meaning {
        WHOLE_WARP
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let layout = square();
        let from = Fragment::new(b, &layout, x);
        let halves = [0, 1].map(|number| from.element(&transposed(layout.place(number))));
        pack(b, &halves)
    }
}

/// `ldmatrix`: lane `8 × i + j` has the address of row `j` of matrix `i`.
#[derive(Debug)]
struct LoadRows {
    matrices: u32,
    transposes: bool,
    /// Added after the addresses are exchanged, so that loads from one base share the exchange.
    offset: u64,
}

pub fn load_rows(d: &mut Decoder) -> Result<()> {
    take_square(d)?;
    let matrices = d.require(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let transposes = d.flag("trans");
    let space = d.choice(&[("shared", Space::Shared), ("shared::cta", Space::Shared)]);
    let outputs = d.output_vector(0, Type::B32, matrices as usize)?;
    let mut address = d.address(1, space.unwrap_or(Space::Generic))?;
    let offset = match (address.operand.base, address.operand.register) {
        (None, Some(_)) => std::mem::take(&mut address.operand.constant),
        _ => 0,
    };
    let op = LoadRows {
        matrices,
        transposes,
        offset,
    };
    d.push(op, outputs, vec![address]);
    Ok(())
}

impl Operation for LoadRows {
    fn meaning(&self) -> Meaning {
        WHOLE_WARP
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let (layout, own) = (square(), b.cast("ptrtoint", x[0], x[0].ty.as_ints()));
        let piece = |matrix: u32, place: Place, ty| {
            let row = evaluate(b, &place[Axis::M]);
            let lane = b.add(row, row.like((matrix * TILE).into()));
            let start = b.cast("inttoptr", exchange(b, own, lane), x[0].ty);
            let column = evaluate(b, &place[Axis::N]);
            let element = b.offset(start, b.add(column, column));
            load(b, b.offset(element, own.like(self.offset)), ty)
        };
        let register = |matrix| {
            if self.transposes {
                let half = |number| piece(matrix, transposed(layout.place(number)), Ty::int(16));
                pack(b, &[0, 1].map(half))[0]
            } else {
                piece(matrix, layout.place(0), Ty::I32)
            }
        };
        order_accesses(b);
        let registers = (0..self.matrices).map(register).collect();
        order_accesses(b);
        registers
    }
}

/// `wmma.load` or `wmma.store`. Its inputs are the address, the stride, and what is stored.
#[derive(Debug)]
struct Strided {
    layout: Layout,
    /// The axis whose steps are a stride long, and the one whose elements are consecutive.
    axes: [Axis; 2],
    stores: bool,
}

pub fn load_or_store(d: &mut Decoder) -> Result<()> {
    use Axis::{K, M, N};
    let stores = d.require(&[("load", false), ("store", true)])?;
    let (outer, mut axes) = d.require(if stores {
        &[("d", (None, [M, N]))]
    } else {
        &[
            ("a", (Some(M), [M, K])),
            ("b", (Some(N), [K, N])),
            ("c", (None, [M, N])),
        ]
    })?;
    synchronised(d)?;
    if !d.require(ORDERS)? {
        axes.reverse();
    }
    let (shape, element) = (forms::shape(d)?, d.require(Element::NAMES)?);
    let space = memory::space(d);
    let layout = forms::wmma_layout(outer, element, shape)
        .filter(|_| element.bits() >= 8 || axes[1] == K)
        .filter(|_| matches!(space, Space::Generic | Space::Global | Space::Shared))
        .ok_or_else(|| d.unsupported())?;
    let address = d.address(usize::from(!stores), space)?;
    let stride = if d.operand_count() > 2 {
        d.input(2, Type::U32)?
    } else {
        Input::value(u64::from(layout.extent(axes[1])), Type::U32)
    };
    let (mut outputs, mut inputs) = (Vec::new(), vec![address, stride]);
    if stores {
        inputs.extend(d.input_vector(1, element.register(), layout.registers())?);
    } else {
        outputs = d.output_vector(0, element.register(), layout.registers())?;
    }
    let op = Strided {
        layout,
        axes,
        stores,
    };
    d.push(op, outputs, inputs);
    Ok(())
}

impl Strided {
    /// The type of the pieces that a lane moves, and the address of each.
    fn pieces(&self, b: &Builder, start: Value, stride: Value) -> (Ty, Vec<Value>) {
        let (layout, index) = (&self.layout, start.ty.as_ints());
        let whole_registers = layout.packed_axis() == Some(self.axes[1]);
        let run = if whole_registers { layout.packing() } else { 1 };
        let bytes = |elements: Value| {
            let elements = b.resize(elements, index, false);
            match u64::from(layout.bits) {
                bits @ 8.. => b.mul(elements, index.constant(bits / 8)),
                bits => b.lshr(elements, index.constant((8 / bits).ilog2().into())),
            }
        };
        let pitch = bytes(stride);
        let lines = |line| b.mul(b.resize(line, index, false), pitch);
        // What differs between lanes is the same for all pieces, and the rest is often constant.
        let (first, lane) = (layout.place(0), b.lane());
        let [line, along] = self.axes.map(|it| varying_part(b, &first[it], lane));
        // Summed as integers, so that LLVM can move a constant in `start` into the instruction.
        let within = b.add(lines(line), bytes(along));
        let own = b.add(b.cast("ptrtoint", start, index), within);
        let address = |number| {
            let place = layout.place(number);
            let fixed = |axis| lane.like(fixed_part(&place[axis]).into());
            let [line, along] = self.axes.map(fixed);
            let address = b.add(b.add(own, lines(line)), bytes(along));
            b.cast("inttoptr", address, start.ty)
        };
        let numbers = (0..layout.elements()).step_by(run as usize);
        (Ty::int(run * layout.bits), numbers.map(address).collect())
    }
}

impl Operation for Strided {
    fn meaning(&self) -> Meaning {
        if self.stores {
            Meaning::Access(Access::Store)
        } else {
            WHOLE_WARP
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let (ty, addresses) = self.pieces(b, x[0], x[1]);
        let mut registers = Vec::new();
        order_accesses(b);
        if self.stores {
            let split = |&it: &Value| b.elements(b.bitcast(it, ty.times(it.ty.bits() / ty.bits())));
            let align = ty.bits() / 8;
            for (piece, address) in x[2..].iter().flat_map(split).zip(addresses) {
                b.line(format_args!("store {piece}, {address}, align {align}"));
            }
        } else {
            let pieces: Vec<_> = addresses.iter().map(|&at| load(b, at, ty)).collect();
            registers = pack(b, &pieces);
        }
        order_accesses(b);
        registers
    }
}
