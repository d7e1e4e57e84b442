//! `elect.sync`, which picks the lowest of the named lanes that have not exited.

use super::Opcodes;
use crate::{
    Result,
    front::Decoder,
    ir::{Agreement, Meaning, Operation, Type, WarpSync},
    llvm::{Builder, Value},
};

pub const OPCODES: Opcodes = &[("elect", decode)];

#[derive(Debug)]
struct Elect;

fn decode(d: &mut Decoder) -> Result<()> {
    d.require(&[("sync", ())])?;
    let (outputs, mask) = (d.output_pair(0, Type::B32)?, d.input(1, Type::B32)?);
    d.push(Elect, outputs, vec![mask]);
    Ok(())
}

impl Operation for Elect {
    fn meaning(&self) -> Meaning {
        Meaning::Warp(WarpSync {
            masked: true,
            orders_memory: false,
            agreement: Agreement::Never,
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let leader = b.count_zeros("cttz", b.and(b.active_lanes(), x[0]));
        vec![leader, b.icmp("eq", leader, b.lane())]
    }
}
