//! Loads and stores in every state space, and the hints that go with them.

use super::{BITS, BYTES, FLOATS, HALVES, Opcodes, SIGNED, UNSIGNED, atomic};
use crate::{
    Result,
    front::Decoder,
    ir::{Access, Input, Instruction, Meaning, Operation, Output, Pos, Space, Type},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("ld", |d| decode(d, false)),
    ("ldu", |d| decode(d, false)),
    ("st", |d| decode(d, true)),
    ("prefetch", prefetch),
    ("prefetchu", prefetch),
];

/// Hints for NVIDIA's caches, which by definition change no result.
const CACHE_HINTS: &[&[&str]] = &[
    &["ca", "cg", "cs", "lu", "wb", "wt"],
    &[
        "L1::evict_normal",
        "L1::evict_unchanged",
        "L1::evict_first",
        "L1::evict_last",
        "L1::no_allocate",
    ],
    &["L2::evict_normal", "L2::evict_first", "L2::evict_last"],
    &["L2::64B", "L2::128B", "L2::256B"],
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Strength {
    Weak,
    /// Nothing writes the memory while the kernel runs.
    ReadOnly,
    Volatile,
    Atomic(Scope, Ordering),
}

/// A load or a store of a scalar or a vector, aligned to its size.
#[derive(Debug)]
struct Transfer {
    ty: Ty,
    stores: bool,
    strength: Strength,
}

/// An ordinary load.
pub fn load(pos: Pos, to: Output, address: Input) -> Instruction {
    let op = Transfer {
        ty: Ty::of(to.ty),
        stores: false,
        strength: Strength::Weak,
    };
    Instruction::new(pos, op, vec![to], vec![address])
}

/// An ordinary store.
pub fn store(pos: Pos, address: Input, value: Input) -> Instruction {
    let op = Transfer {
        ty: Ty::of(value.ty()),
        stores: true,
        strength: Strength::Weak,
    };
    Instruction::new(pos, op, Vec::new(), vec![address, value])
}

/// Takes a state space. A device function's parameters are in its local memory.
pub fn space(d: &mut Decoder) -> Space {
    let parameters = if d.in_kernel() {
        Space::Constant
    } else {
        Space::Local
    };
    let spaces = [
        ("global", Space::Global),
        ("shared", Space::Shared),
        ("shared::cta", Space::Shared),
        ("local", Space::Local),
        ("const", Space::Constant),
        ("param", parameters),
        ("param::entry", Space::Constant),
        ("param::func", Space::Local),
    ];
    d.choice(&spaces).unwrap_or(Space::Generic)
}

/// Takes `.v2`, `.v4` or `.v8`.
pub fn vector_length(d: &mut Decoder) -> usize {
    d.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
}

/// Takes the cache hints, with the policy that may follow the other operands.
pub fn cache_hints(d: &mut Decoder, policy_operand: usize) -> Result<()> {
    for group in CACHE_HINTS {
        d.any(group);
    }
    if d.flag("L2::cache_hint") {
        d.input(policy_operand, Type::B64)?;
    }
    Ok(())
}

fn decode(d: &mut Decoder, stores: bool) -> Result<()> {
    let (space, lanes) = (space(d), vector_length(d));
    let ty = d.ty(&[BITS, SIGNED, UNSIGNED, FLOATS, BYTES, HALVES, &[Type::B128]])?;
    let one_way = if stores {
        ("release", Ordering::Release)
    } else {
        ("acquire", Ordering::Acquire)
    };
    let strength = if let Some(ordering) = d.choice(&[("relaxed", Ordering::Relaxed), one_way]) {
        let scope = d.require(atomic::SCOPES)?;
        if d.flag("mmio") {
            Strength::Volatile
        } else {
            Strength::Atomic(scope, ordering)
        }
    } else if d.any(&["volatile", "cv"]) {
        Strength::Volatile
    } else if !stores && (d.flag("nc") || d.opcode() == "ldu") {
        Strength::ReadOnly
    } else {
        d.flag("weak");
        Strength::Weak
    };
    cache_hints(d, 2)?;
    d.allow_wider_registers();
    let mut inputs = vec![d.address(usize::from(!stores), space)?];
    let mut outputs = Vec::new();
    if stores && inputs[0].role == crate::ir::Role::Address(Space::Constant) {
        return Err(d.invalid("constants and a kernel's parameters cannot be written"));
    } else if stores {
        inputs.extend(d.input_vector(1, ty, lanes)?);
    } else {
        outputs = d.output_vector(0, ty, lanes)?;
    }
    let element = if HALVES.contains(&ty) {
        Ty::int(Ty::of(ty).bits())
    } else {
        Ty::of(ty)
    };
    d.push(
        Transfer {
            ty: element.times(lanes as u32),
            stores,
            strength,
        },
        outputs,
        inputs,
    );
    Ok(())
}

/// AMD's GPUs have no prefetch, and a program cannot tell whether one happened.
fn prefetch(d: &mut Decoder) -> Result<()> {
    let space = space(d);
    d.any(&["L1", "L2"]);
    cache_hints(d, 1)?;
    d.address(0, space).map(drop)
}

impl Operation for Transfer {
    fn meaning(&self) -> Meaning {
        Meaning::Access(match self.strength {
            _ if self.stores => Access::Store,
            Strength::Weak | Strength::ReadOnly => Access::Load,
            Strength::Volatile | Strength::Atomic(..) => Access::Observe,
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let (ty, pointer, align) = (self.ty, x[0], self.ty.bits() / 8);
        // LLVM has no wide atomics. A volatile access is one instruction and bypasses the caches.
        let wide = ty.lanes > 1 || ty.bits() > 64;
        let (kind, order) = match self.strength {
            _ if pointer.space() == Some(Space::Local) => ("", String::new()),
            Strength::Atomic(scope, ordering) if !wide => {
                ("atomic ", format!(" {scope} {ordering}"))
            }
            Strength::Atomic(..) | Strength::Volatile => ("volatile ", String::new()),
            Strength::Weak | Strength::ReadOnly => ("", String::new()),
        };
        let fence = || match self.strength {
            Strength::Atomic(scope, ordering) if wide && ordering != Ordering::Relaxed => {
                b.fence(scope, ordering)
            }
            _ => {}
        };
        let place = format!("{pointer}{order}, align {align}");
        if self.stores {
            let elements: Vec<_> = x[1..]
                .iter()
                .map(|&value| b.bitcast(value, ty.times(1)))
                .collect();
            let value = b.vector(&elements);
            fence();
            b.line(format_args!("store {kind}{value}, {place}"));
            return Vec::new();
        }
        let constant = pointer.space() == Some(Space::Constant) && self.strength == Strength::Weak;
        let invariant = constant || self.strength == Strength::ReadOnly;
        let promise = if invariant {
            ", !invariant.load !{}"
        } else {
            ""
        };
        let value = b.assign(ty, format_args!("load {kind}{ty}, {place}{promise}"));
        fence();
        b.elements(value)
    }
}
