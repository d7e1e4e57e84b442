//! Instructions that end a block.
//!
//! `.uni` is accepted and not believed: it speaks of one warp, and a wave has two.

use telewarp_ptx::Operand as Syntax;

use super::{Decoder, names::Binding};
use crate::{
    Result,
    ir::{Output, Terminator, Type},
};

/// Takes an operand that is only a name.
pub(super) fn name<'d>(d: &mut Decoder<'d, '_, '_>, index: usize) -> Result<&'d str> {
    match d.operand(index)? {
        Syntax::Name(name) => Ok(name),
        _ => Err(d.invalid(&format!("operand {} must be a name", index + 1))),
    }
}

/// `bra`
pub(super) fn branch(d: &mut Decoder) -> Result<()> {
    d.flag("uni");
    let (pos, label) = (d.source.pos, name(d, 0)?);
    let target = d.body.label(pos, label)?;
    d.body.leave(pos, Terminator::Jump(target));
    Ok(())
}

/// `brx.idx`. An index past the list traps.
pub(super) fn indexed_branch(d: &mut Decoder) -> Result<()> {
    d.require(&[("idx", ())])?;
    d.flag("uni");
    let (index, value) = (d.temporary(Type::U32), d.input(0, Type::U32)?);
    d.copy(Output::new(index, Type::U32), value);
    let (pos, list) = (d.source.pos, name(d, 1)?);
    let Binding::Targets(labels) = d.body.resolve(pos, list)? else {
        return Err(d.invalid(&format!("{list} is not a .branchtargets list")));
    };
    let case = |(index, label): (u64, &String)| Ok((index, d.body.label(pos, label)?));
    let cases = (0..).zip(labels.iter()).map(case).collect::<Result<_>>()?;
    let outside = d.body.function.block(pos, Terminator::Trap);
    d.body.leave(pos, Terminator::Switch(index, cases, outside));
    Ok(())
}

/// `ret`, `exit`, `trap`, and `brkpt`, which traps because no debugger is attached.
pub(super) fn leave(d: &mut Decoder) -> Result<()> {
    let terminator = match d.opcode() {
        "ret" => {
            d.flag("uni");
            Terminator::Jump(d.body.epilogue)
        }
        "exit" => Terminator::Exit,
        _ => Terminator::Trap,
    };
    d.body.leave(d.source.pos, terminator);
    Ok(())
}
