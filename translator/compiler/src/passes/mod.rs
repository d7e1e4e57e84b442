//! The passes over the IR, one to a file, in the order that they run.

mod constants;
mod funnel;
mod inline;
mod lowering;
mod offsets;
mod promote;
mod provenance;
mod reentrant;
mod schedule;
mod tails;
mod verify;

use telewarp_ptx::Module;

use crate::{Error, Options, Result, ir::Program};

/// What passes may look at besides the program.
pub struct Context<'a> {
    /// Where positions point.
    pub module: &'a Module,
    /// The variant being made.
    pub options: &'a Options,
}

type Pass = fn(&mut Program, &Context) -> Result<()>;

const PASSES: &[(&str, Pass)] = &[
    ("promote", promote::run),
    ("inline", inline::run),
    ("constants", constants::run),
    ("provenance", provenance::run),
    ("lowering", lowering::run),
    ("offsets", offsets::run),
];

/// Runs every pass, and verifies the program around each.
pub fn run(program: &mut Program, context: &Context) -> Result<()> {
    let check = |program: &Program, stage: &str| {
        verify::program(program).map_err(|fault| Error::Bug(format!("after {stage}: {fault}")))
    };
    check(program, "decoding")?;
    for (name, pass) in PASSES {
        pass(program, context)?;
        check(program, name)?;
    }
    Ok(())
}
