//! Atomic operations, fences and `nanosleep`.

use super::{BITS, FLOATS, HALVES, Opcodes, WIDE_INTEGERS, is_float, memory, rounding::flush};
use crate::{
    Result,
    front::Decoder,
    ir::{Access, Denormals, Meaning, Operation, Space, Type, is_signed},
    llvm::{Builder, Ordering, Scalar, Scope, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("atom", atomic),
    ("red", atomic),
    ("fence", fence),
    ("membar", fence),
    ("nanosleep", sleep),
];

/// A cluster is one block, as on every GPU before sm_90.
pub const SCOPES: &[(&str, Scope)] = &[
    ("cta", Scope::Block),
    ("cluster", Scope::Block),
    ("gpu", Scope::Device),
    ("sys", Scope::System),
];

const ORDERINGS: &[(&str, Ordering)] = &[
    ("relaxed", Ordering::Relaxed),
    ("acquire", Ordering::Acquire),
    ("release", Ordering::Release),
    ("acq_rel", Ordering::AcquireRelease),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Add,
    Increment,
    Decrement,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
}

type TypeGroups = &'static [&'static [Type]];

const KINDS: &[(&str, (Kind, TypeGroups))] = &[
    ("add", (Kind::Add, &[WIDE_INTEGERS, FLOATS, HALVES])),
    ("inc", (Kind::Increment, &[&[Type::U32]])),
    ("dec", (Kind::Decrement, &[&[Type::U32]])),
    ("min", (Kind::Minimum, &[WIDE_INTEGERS])),
    ("max", (Kind::Maximum, &[WIDE_INTEGERS])),
    ("and", (Kind::And, &[BITS])),
    ("or", (Kind::Or, &[BITS])),
    ("xor", (Kind::Xor, &[BITS])),
    ("exch", (Kind::Exchange, &[BITS])),
    ("cas", (Kind::CompareAndSwap, &[BITS])),
];

#[derive(Debug)]
struct Atomic {
    kind: Kind,
    ty: Type,
    /// As the instruction names it.
    space: Space,
    scope: Scope,
    ordering: Ordering,
}

fn atomic(d: &mut Decoder) -> Result<()> {
    let (kind, types) = d.require(KINDS)?;
    let (ty, space) = (d.ty(types)?, memory::space(d));
    if matches!(space, Space::Constant | Space::Local) || memory::vector_length(d) > 1 {
        return Err(d.unsupported());
    }
    if HALVES.contains(&ty) {
        d.flag("noftz");
    }
    let scope = d.choice(SCOPES).unwrap_or(Scope::Device);
    let ordering = d.choice(ORDERINGS).unwrap_or(Ordering::Relaxed);
    let outputs = if d.opcode() == "atom" {
        vec![d.output(0, ty)?]
    } else {
        Vec::new()
    };
    let mut inputs = vec![d.address(outputs.len(), space)?];
    let values = if kind == Kind::CompareAndSwap { 2 } else { 1 };
    inputs.extend(d.inputs(outputs.len() + 1, &[ty; 2][..values])?);
    memory::cache_hints(d, outputs.len() + inputs.len())?;
    d.push(
        Atomic {
            kind,
            ty,
            space,
            scope,
            ordering,
        },
        outputs,
        inputs,
    );
    Ok(())
}

impl Operation for Atomic {
    fn meaning(&self) -> Meaning {
        Meaning::Access(if self.kind == Kind::CompareAndSwap {
            Access::Swap
        } else {
            Access::Update
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let Self {
            scope, ordering, ..
        } = *self;
        let name = match self.kind {
            Kind::CompareAndSwap => {
                return vec![b.compare_and_swap([x[0], x[1], x[2]], scope, ordering)];
            }
            Kind::Add if self.ty == Type::F32 => return vec![self.add_f32(b, x[0], x[1])],
            Kind::Add if is_float(self.ty) => "fadd",
            Kind::Add => "add",
            Kind::Increment => "uinc_wrap",
            Kind::Decrement => "udec_wrap",
            Kind::Minimum if is_signed(self.ty) => "min",
            Kind::Maximum if is_signed(self.ty) => "max",
            Kind::Minimum => "umin",
            Kind::Maximum => "umax",
            Kind::And => "and",
            Kind::Or => "or",
            Kind::Xor => "xor",
            Kind::Exchange => "xchg",
        };
        let value = match self.ty {
            Type::Bf16 | Type::Bf16x2 => b.bitcast(x[1], x[1].ty.with(Scalar::Bfloat)),
            _ => x[1],
        };
        vec![b.atomic_update(name, [x[0], value], scope, ordering)]
    }

    fn denormals(&self) -> Option<Denormals> {
        // LDS adds as the kernel's mode says.
        let may_be_in_lds = self.ty == Type::F32 && self.space != Space::Global;
        may_be_in_lds.then_some(Denormals::Keep)
    }
}

impl Atomic {
    /// On global memory PTX flushes subnormal inputs and results, and AMD's atomic keeps them.
    ///
    /// That shows only when the addend is tiny. From 2^-100 up, a subnormal in memory is under half
    /// its last place, and a sum that cancels is zero or normal. So only tiny addends take a loop.
    fn add_f32(&self, b: &Builder, pointer: Value, addend: Value) -> Value {
        let (scope, ordering) = (self.scope, self.ordering);
        let by_hardware = || b.atomic_update("fadd", [pointer, addend], scope, ordering);
        if self.space == Space::Shared || pointer.space() == Some(Space::Shared) {
            return by_hardware();
        }
        let size = b.intrinsic("fabs", &[addend]);
        let mut is_delicate = b.fcmp("olt", size, Ty::F32.float(2f64.powi(-100)));
        if self.space == Space::Generic {
            let is_shared = b.in_window(Space::Shared, b.cast("ptrtoint", pointer, Ty::I64));
            is_delicate = b.and(is_delicate, b.not(is_shared));
        }
        let old = b.variable(addend);
        b.when(b.not(is_delicate), || old.set(by_hardware()));
        b.when(is_delicate, || {
            b.repeat(|| {
                let seen = b.atomic_load(Ty::I32, pointer, scope, Ordering::Relaxed);
                old.set(b.bitcast(seen, Ty::F32));
                let sum = flush(b, b.fadd(flush(b, old.get()), flush(b, addend)));
                let sum = b.bitcast(sum, Ty::I32);
                // Adding zero is common, and must not contend for the word.
                let is_needed = match ordering {
                    Ordering::Relaxed => b.icmp("ne", sum, seen),
                    _ => Ty::I1.constant(1),
                };
                let found = b.variable(seen);
                b.when(is_needed, || {
                    found.set(b.compare_and_swap([pointer, seen, sum], scope, ordering));
                });
                b.icmp("ne", found.get(), seen)
            });
        });
        old.get()
    }
}

#[derive(Debug)]
enum Wait {
    Fence(Scope, Ordering),
    /// PTX promises a sleep of between none and twice the time asked for.
    Sleep,
}

fn fence(d: &mut Decoder) -> Result<()> {
    if d.flag("proxy") {
        return proxy_fence(d);
    }
    // These only let a fence order less.
    d.any(&[
        "mbarrier_init",
        "sync_restrict::shared::cta",
        "sync_restrict::shared::cluster",
    ]);
    let scope = d
        .choice(&[("gl", Scope::Device)])
        .map_or_else(|| d.require(SCOPES), Ok)?;
    let sequential = d.opcode() == "membar" || d.flag("sc");
    let ordering = if sequential {
        Some(Ordering::Sequential)
    } else {
        d.choice(&ORDERINGS[1..])
    };
    push_fence(d, scope, ordering.unwrap_or(Ordering::AcquireRelease));
    Ok(())
}

/// Nothing that we translate goes through the asynchronous proxy, so there is nothing to order.
fn proxy_fence(d: &mut Decoder) -> Result<()> {
    if d.require(&[("alias", true), ("async", false)])? {
        push_fence(d, Scope::Device, Ordering::Sequential);
    } else {
        d.any(&["global", "shared::cta", "shared::cluster"]);
    }
    Ok(())
}

/// Appends a fence.
pub fn push_fence(d: &mut Decoder, scope: Scope, ordering: Ordering) {
    d.push(Wait::Fence(scope, ordering), Vec::new(), Vec::new());
}

fn sleep(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[&[Type::U32]])?;
    d.input(0, ty)?;
    d.push(Wait::Sleep, Vec::new(), Vec::new());
    Ok(())
}

impl Operation for Wait {
    fn meaning(&self) -> Meaning {
        Meaning::Fence
    }

    fn emit(&self, b: &Builder, _: &[Value]) -> Vec<Value> {
        match *self {
            Self::Fence(scope, ordering) => b.fence(scope, ordering),
            Self::Sleep => b.pause(),
        }
        Vec::new()
    }
}
