//! Barriers of a block. `.aligned` is accepted and not believed: it speaks of one warp.

use super::{Opcodes, integer_comparison, not, warp};
use crate::{
    Result,
    front::Decoder,
    ir::{Barrier, Input, Instruction, Meaning, Operation, Pos, Relation, Type},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

pub const OPCODES: Opcodes = &[("bar", decode), ("barrier", decode)];

/// The hardware's barrier. A pass replaces it wherever the whole block need not take part.
#[derive(Debug)]
struct BlockBarrier {
    barrier: Barrier,
    /// The word of shared memory in which a reduction counts.
    tally: Option<u64>,
}

/// `bar.sync 0`
pub fn whole_block_barrier(pos: Pos) -> Instruction {
    let op = BlockBarrier {
        barrier: Barrier {
            counted: false,
            waits: true,
        },
        tally: None,
    };
    let inputs = [Type::U32, Type::U32, Type::Pred].map(|ty| Input::value(0, ty));
    Instruction::new(pos, op, Vec::new(), inputs.into())
}

fn decode(d: &mut Decoder) -> Result<()> {
    if d.flag("warp") {
        return warp::synchronise(d);
    }
    d.flag("cta");
    d.flag("aligned");
    let (waits, reduces) = d.require(&[
        ("sync", (true, false)),
        ("arrive", (false, false)),
        ("red", (true, true)),
    ])?;
    let first = usize::from(reduces);
    let counted = !waits || d.operand_count() > 1 + 2 * first;
    let count = if counted {
        d.input(first + 1, Type::U32)?
    } else {
        Input::value(0, Type::U32)
    };
    let mut inputs = vec![
        d.input(first, Type::U32)?,
        count,
        Input::value(0, Type::Pred),
    ];
    let tally = reduces.then(|| d.internal_shared("bar.red", 4));
    let op = BlockBarrier {
        barrier: Barrier { counted, waits },
        tally,
    };
    if !reduces {
        d.push(op, Vec::new(), inputs);
        return Ok(());
    }

    // All reductions are counts: `.and` holds if no thread's predicate is false.
    let test = d.require(&[
        ("popc", None),
        ("or", Some(Relation::NotEqual)),
        ("and", Some(Relation::Equal)),
    ])?;
    let ty = d.ty(&[&[if test.is_some() {
        Type::Pred
    } else {
        Type::U32
    }]])?;
    let output = d.output(0, ty)?;
    inputs[2] = d.input(2 + usize::from(counted), Type::Pred)?;
    if test == Some(Relation::Equal) {
        inputs[2] = d.compute(not(), Type::Pred, vec![inputs[2]]);
    }
    let sum = d.compute(op, Type::U32, inputs);
    match test {
        Some(test) => d.push(
            integer_comparison(test),
            vec![output],
            vec![sum, Input::value(0, Type::U32)],
        ),
        None => d.copy(output, sum),
    }
    Ok(())
}

impl Operation for BlockBarrier {
    fn meaning(&self) -> Meaning {
        Meaning::Barrier(self.barrier)
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let Some(tally) = self.tally else {
            b.block_barrier();
            return Vec::new();
        };
        // Any thread may have exited, so every thread clears the word.
        let tally = b.shared(Ty::I32.constant(tally));
        b.line(format_args!(
            "store atomic i32 0, {tally} {} monotonic, align 4",
            Scope::Block
        ));
        b.block_barrier();
        b.when(x[2], || {
            b.atomic_update(
                "add",
                [tally, Ty::I32.constant(1)],
                Scope::Block,
                Ordering::Relaxed,
            );
        });
        b.block_barrier();
        let sum = b.atomic_load(Ty::I32, tally, Scope::Block, Ordering::Relaxed);
        b.block_barrier();
        vec![sum]
    }
}
