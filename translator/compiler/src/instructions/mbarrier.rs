//! `mbarrier`: barriers that live in a 64-bit word of shared memory.
//!
//! Every change is one atomic sum. The thread whose sum leaves nothing pending starts the next
//! phase with a second one; PTX lets no thread arrive again before some thread has seen that phase.
//! Nothing here blocks: a test is an atomic load, so the loop around it is a waiting loop like any
//! other.

use super::{Opcodes, atomic, memory};
use crate::{
    Result,
    front::Decoder,
    ir::{Access, Input, Meaning, Operation, Space, Type},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

pub const OPCODES: Opcodes = &[("mbarrier", |d| {
    let decode = d.require(FORMS)?;
    d.ty(&[&[Type::B64]])?;
    decode(d)
})];

const FORMS: Opcodes = &[
    ("init", initialise),
    ("inval", |d| object(d, 0).map(drop)),
    ("arrive", |d| arrive(d, -PENDING)),
    ("arrive_drop", |d| arrive(d, -PENDING - EXPECTED)),
    ("expect_tx", |d| transact(d, TRANSACTIONS)),
    ("complete_tx", |d| transact(d, -TRANSACTIONS)),
    ("test_wait", |d| test(d, false)),
    ("try_wait", |d| test(d, true)),
    ("pending_count", |d| {
        d.simple(Step::Pending, Type::U32, &[Type::B64])
    }),
];

// The unit of each field of the word.
const PENDING: i64 = 1;
const EXPECTED: i64 = 1 << 20;
const TRANSACTIONS: i64 = 1 << 40;
/// The top bit, as on NVIDIA's GPUs.
const PHASE: u64 = 1 << 63;
const COUNT_MASK: u64 = EXPECTED as u64 - 1;
/// The count of transactions may be negative, so it is kept with this added.
const NO_TRANSACTIONS: u64 = 1 << 60;

#[derive(Debug)]
enum Step {
    Initialise,
    /// Adds `fixed`, and its second input times `unit`. Its output is the word as it was.
    Add {
        unit: i64,
        fixed: i64,
        ordering: Ordering,
    },
    Read(Ordering),
    /// Whether a word is past the phase of an earlier word, or of a parity.
    IsPast,
    Pending,
}

/// A cluster is one block, so its shared memory is the block's.
fn object(d: &mut Decoder, index: usize) -> Result<Input> {
    let space = d.choice(&[("shared::cluster", Space::Shared)]);
    match space.unwrap_or_else(|| memory::space(d)) {
        space @ (Space::Shared | Space::Generic) => d.address(index, space),
        _ => Err(d.unsupported()),
    }
}

fn ordering(d: &mut Decoder, default: (&str, Ordering)) -> Ordering {
    d.any(&["cta", "cluster"]);
    let given = d.choice(&[default, ("relaxed", Ordering::Relaxed)]);
    given.unwrap_or(default.1)
}

fn initialise(d: &mut Decoder) -> Result<()> {
    let inputs = vec![object(d, 0)?, d.input(1, Type::U32)?];
    d.push(Step::Initialise, Vec::new(), inputs);
    Ok(())
}

fn arrive(d: &mut Decoder, arrival: i64) -> Result<()> {
    d.flag("noComplete");
    let ordering = ordering(d, ("release", Ordering::Release));
    let transacts = d.flag("expect_tx");
    let (unit, fixed) = if transacts {
        (TRANSACTIONS, arrival)
    } else {
        (arrival, 0)
    };
    let count = if transacts || d.operand_count() > 2 {
        d.input(2, Type::U32)?
    } else {
        Input::value(1, Type::U32)
    };
    let (state, inputs) = (d.output(0, Type::B64)?, vec![object(d, 1)?, count]);
    d.push(Step::add(unit, fixed, ordering), vec![state], inputs);
    Ok(())
}

fn transact(d: &mut Decoder, unit: i64) -> Result<()> {
    let ordering = ordering(d, ("relaxed", Ordering::Relaxed));
    let inputs = vec![object(d, 0)?, d.input(1, Type::U32)?];
    d.push(Step::add(unit, 0, ordering), Vec::new(), inputs);
    Ok(())
}

/// `try_wait` may give up at any time, and does so at once.
fn test(d: &mut Decoder, may_suspend: bool) -> Result<()> {
    let ordering = ordering(d, ("acquire", Ordering::Acquire));
    let ty = d.choice(&[("parity", Type::U32)]).unwrap_or(Type::B64);
    let (output, object) = (d.output(0, Type::Pred)?, object(d, 1)?);
    let phase = d.input(2, ty)?;
    if may_suspend && d.operand_count() > 3 {
        d.input(3, Type::U32)?;
    }
    let word = d.compute(Step::Read(ordering), Type::B64, vec![object]);
    d.push(Step::IsPast, vec![output], vec![word, phase]);
    Ok(())
}

/// `cp.async.mbarrier.arrive`. The copies are complete, so the arrival is now. Without `.noinc` it
/// only undoes its own increment, and what remains is to publish the copies.
pub fn after_copies(d: &mut Decoder) -> Result<()> {
    d.require(&[("arrive", ())])?;
    d.ty(&[&[Type::B64]])?;
    let inputs = vec![object(d, 0)?, Input::value(1, Type::U32)];
    if d.flag("noinc") {
        let arrival = Step::add(-PENDING, 0, Ordering::Release);
        d.push(arrival, Vec::new(), inputs);
    } else {
        atomic::push_fence(d, Scope::Block, Ordering::Release);
    }
    Ok(())
}

impl Step {
    fn add(unit: i64, fixed: i64, ordering: Ordering) -> Self {
        Self::Add {
            unit,
            fixed,
            ordering,
        }
    }
}

/// Adds to the word, starts the next phase if that completes this one, and returns the old word.
fn change(b: &Builder, object: Value, amount: Value, ordering: Ordering) -> Value {
    let old = b.atomic_update("add", [object, amount], Scope::Block, ordering);
    let new = b.add(old, amount);
    let expected = b.and(new, new.like(COUNT_MASK * EXPECTED as u64));
    let outstanding = b.and(b.xor(new, expected), new.like(!PHASE));
    b.when(b.icmp("eq", outstanding, new.like(NO_TRANSACTIONS)), || {
        let pending = b.lshr(expected, new.like(EXPECTED.ilog2().into()));
        let renewal = b.or(pending, new.like(PHASE));
        b.atomic_update("add", [object, renewal], Scope::Block, Ordering::Relaxed);
    });
    old
}

impl Operation for Step {
    fn meaning(&self) -> Meaning {
        match self {
            Self::Initialise => Meaning::Access(Access::Store),
            Self::Add { .. } => Meaning::Access(Access::Update),
            Self::Read(_) => Meaning::Access(Access::Observe),
            Self::IsPast | Self::Pending => Meaning::Pure,
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let word = |bits: u64| Ty::I64.constant(bits);
        let times = |unit: i64| b.mul(b.resize(x[1], Ty::I64, false), word(unit as u64));
        vec![match *self {
            Self::Initialise => {
                let fresh = b.or(times(PENDING + EXPECTED), word(NO_TRANSACTIONS));
                b.atomic_update("xchg", [x[0], fresh], Scope::Block, Ordering::Relaxed)
            }
            Self::Add {
                unit,
                fixed,
                ordering,
            } => change(b, x[0], b.add(times(unit), word(fixed as u64)), ordering),
            Self::Read(ordering) => b.atomic_load(Ty::I64, x[0], Scope::Block, ordering),
            Self::IsPast => {
                let is_parity = x[1].ty == Ty::I32;
                let phase = if is_parity { times(PHASE as i64) } else { x[1] };
                b.nonzero(b.and(b.xor(x[0], phase), word(PHASE)))
            }
            Self::Pending => b.resize(b.and(x[0], word(COUNT_MASK)), Ty::I32, false),
        }]
    }
}
