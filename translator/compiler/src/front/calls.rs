//! Both ends of a call. Parameters travel in registers, cut into pieces by their size alone.
//!
//! A function pointer is an index, so an indirect call becomes a switch over direct ones.

use telewarp_ptx::{self as ptx, Operand as Syntax, Signature, Variable};

use super::{Decoder, control, function::Body, names::Binding};
use crate::{
    Error, Result,
    instructions::{self, Service},
    ir::{Input, Instruction, Op, Operand, Output, Register, Space, Terminator, Type},
};

/// The largest parameter or result of a device function.
const MAX_PARAMETER_BYTES: u64 = 32 * 1024;

/// The types of the registers that carry a parameter.
fn pieces(parameter: &Variable) -> Result<Vec<Type>> {
    let size = parameter.size;
    let piece = match size {
        _ if parameter.space == ptx::Space::Reg => {
            return Ok(vec![parameter.ty; parameter.lanes.into()]);
        }
        _ if size > MAX_PARAMETER_BYTES => {
            let name = &parameter.name;
            return Err(Error::Limit(format!(
                "{name} is over {MAX_PARAMETER_BYTES} bytes long"
            )));
        }
        1 => Type::B8,
        2 => Type::B16,
        _ if size.is_multiple_of(8) && parameter.align >= 8 => Type::B64,
        _ => Type::B32,
    };
    Ok(vec![piece; size.div_ceil(piece.size()) as usize])
}

/// The widths of a signature's pieces. A pointer can be called only as a function of its shape.
fn shape(signature: &Signature) -> Result<[Vec<u32>; 2]> {
    let widths = |all: &[Variable]| -> Result<Vec<u32>> {
        let pieces = all.iter().map(pieces).collect::<Result<Vec<_>>>()?;
        Ok(pieces.into_iter().flatten().map(crate::ir::bits).collect())
    };
    Ok([widths(&signature.returns)?, widths(&signature.params)?])
}

/// Whether a parameter's pieces are about to be sent, or have just arrived.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Send,
    Arrive,
}

impl Body<'_, '_> {
    /// Declares a device function's parameters, and writes its prologue and epilogue.
    pub fn receive(&mut self, signature: &Signature) -> Result<()> {
        for (all, direction) in [
            (&signature.params, Direction::Arrive),
            (&signature.returns, Direction::Send),
        ] {
            for variable in all {
                self.declare(variable)?;
                let binding = self.resolve(variable.pos, &variable.name)?;
                let (registers, code) =
                    self.transfer(variable.pos, &binding, variable, direction)?;
                let (list, block) = match direction {
                    Direction::Arrive => (&mut self.function.parameters, self.current),
                    Direction::Send => (&mut self.function.results, self.epilogue),
                };
                list.extend(registers);
                self.function.blocks[block].instructions.extend(code);
            }
        }
        Ok(())
    }

    /// New registers for the pieces of `formal`, and code that moves them from or to `actual`.
    fn transfer(
        &mut self,
        pos: ptx::Pos,
        actual: &Binding,
        formal: &Variable,
        direction: Direction,
    ) -> Result<(Vec<Register>, Vec<Instruction>)> {
        let pieces = pieces(formal)?;
        let (mut registers, mut code) = (Vec::new(), Vec::new());
        for (index, &ty) in pieces.iter().enumerate() {
            let piece = self.function.register(ty);
            registers.push(piece);
            code.push(match *actual {
                Binding::Memory(variable)
                    if variable.space == ptx::Space::Param && variable.size == formal.size =>
                {
                    let address = variable.address.plus(index as u64 * ty.size());
                    let in_slot = matches!(address.base, Some(crate::ir::Base::Slot(_)));
                    let space = if in_slot {
                        Space::Local
                    } else {
                        Space::Constant
                    };
                    let address = Input::address(address, space);
                    match direction {
                        Direction::Send => instructions::load(pos, Output::new(piece, ty), address),
                        Direction::Arrive => {
                            instructions::store(pos, address, Input::value(piece, ty))
                        }
                    }
                }
                Binding::Registers(first, lanes) if lanes == pieces.len() => {
                    let own = Register(first.0 + index);
                    match direction {
                        Direction::Send => self.function.copy(pos, piece, own),
                        Direction::Arrive => self.function.copy(pos, own, piece),
                    }
                }
                _ => {
                    return Err(
                        self.invalid(pos, format!("an argument does not fit {}", formal.name))
                    );
                }
            });
        }
        Ok((registers, code))
    }
}

/// `call`
pub(super) fn call(d: &mut Decoder) -> Result<()> {
    d.flag("uni");
    let mut next = 0;
    let results = optional_list(d, &mut next)?;
    let target = control::name(d, next)?;
    next += 1;
    let arguments = optional_list(d, &mut next)?;
    let (pos, module) = (d.source.pos, d.body.linker.module);

    let (signature, callees, pointer) = match d.body.resolve(pos, target)? {
        Binding::Function(callee) if !is_callable(&module[callee]) => {
            let what = match ptx::link::is_dynamic_parallelism(target) {
                true => format!("dynamic parallelism (a call to {target})"),
                false => format!("a call to {target}"),
            };
            return Err(Error::unsupported(module, pos, what));
        }
        Binding::Function(callee) => (module[callee].signature.clone(), vec![callee], None),
        _ => {
            let pointer = d.temporary(Type::U64);
            let value = d.read(&Syntax::Name(target), Type::U64)?;
            d.copy(Output::new(pointer, Type::U64), value);
            let (signature, callees) = possible_callees(d, next)?;
            (signature, callees, Some(pointer))
        }
    };

    let (sent, before) = transfer_all(d, arguments, &signature.params, Direction::Send)?;
    let (received, after) = transfer_all(d, results, &signature.returns, Direction::Arrive)?;
    let types = &d.body.function.registers;
    let inputs: Vec<_> = sent
        .into_iter()
        .map(|piece| Input::value(piece, types[piece]))
        .collect();
    let outputs: Vec<_> = received
        .into_iter()
        .map(|piece| Output::new(piece, types[piece]))
        .collect();
    let body = &mut *d.body;
    before
        .into_iter()
        .for_each(|instruction| body.push(instruction));

    let done = body.open_block(pos);
    let mut cases = Vec::new();
    for callee in callees {
        let service = service(&module[callee]);
        let end = if signature.noreturn || service.is_some_and(|service| !service.returns()) {
            Terminator::Trap
        } else {
            Terminator::Jump(done)
        };
        let block = body.function.block(pos, end);
        let (outputs, inputs) = (outputs.clone(), inputs.clone());
        let call = match service {
            Some(service) => Instruction::new(pos, service, outputs, service.inputs(inputs)),
            None => Instruction {
                pos,
                op: Op::Call(body.linker.link(callee)),
                outputs,
                inputs,
            },
        };
        body.function.blocks[block].instructions.push(call);
        cases.push((callee.pointer(), block));
    }
    let terminator = match pointer {
        Some(pointer) => {
            Terminator::Switch(pointer, cases, body.function.block(pos, Terminator::Trap))
        }
        None => Terminator::Jump(cases[0].1),
    };
    body.end(pos, terminator, done);
    after
        .into_iter()
        .for_each(|instruction| body.push(instruction));
    Ok(())
}

/// What the driver provides for a function that has no body.
fn service(function: &ptx::Function) -> Option<Service> {
    let declared = function.body.is_none().then_some(function)?;
    Service::find(&declared.name, &shape(&declared.signature).ok()?)
}

fn is_callable(function: &ptx::Function) -> bool {
    !function.is_kernel && (function.body.is_some() || service(function).is_some())
}

fn optional_list<'d>(d: &mut Decoder<'d, '_, '_>, next: &mut usize) -> Result<&'d [Syntax<'d>]> {
    if *next < d.operand_count()
        && let Syntax::List(list) = d.operand(*next)?
    {
        *next += 1;
        return Ok(list);
    }
    Ok(&[])
}

/// The signature of an indirect call, and every function that it could reach.
fn possible_callees(d: &mut Decoder, index: usize) -> Result<(Signature, Vec<ptx::FunctionId>)> {
    let module = d.body.linker.module;
    let label = control::name(d, index)?;
    let (signature, mut candidates) = match d.body.resolve(d.source.pos, label)? {
        Binding::Prototype(signature) => ((*signature).clone(), module.address_taken().to_vec()),
        Binding::Targets(names) => {
            let listed: Option<Vec<_>> = names.iter().map(|name| module.function(name)).collect();
            let Some(listed @ [first, ..]) = listed.as_deref() else {
                return Err(d.invalid(&format!("{label} must list functions")));
            };
            (
                first.signature.clone(),
                listed.iter().map(|function| function.id).collect(),
            )
        }
        _ => return Err(d.refuse(&format!("the call table {label}"))),
    };
    let wanted = shape(&signature)?;
    candidates.sort_unstable();
    candidates.dedup();
    candidates.retain(|&id| {
        let function = &module[id];
        let fits = shape(&function.signature).is_ok_and(|shape| shape == wanted);
        fits && is_callable(function)
    });
    Ok((signature, candidates))
}

fn transfer_all(
    d: &mut Decoder,
    actuals: &[Syntax],
    formals: &[Variable],
    direction: Direction,
) -> Result<(Vec<Register>, Vec<Instruction>)> {
    if actuals.len() != formals.len() {
        let counts = format!("{} values for {} parameters", actuals.len(), formals.len());
        return Err(d.invalid(&counts));
    }
    let pos = d.source.pos;
    let (mut all_registers, mut all_code) = (Vec::new(), Vec::new());
    for (actual, formal) in actuals.iter().zip(formals) {
        let binding = match actual {
            Syntax::Name(name) => d.body.resolve(pos, name)?,
            _ if direction == Direction::Send => {
                let value: Operand = d.read(actual, formal.ty)?.operand;
                let register = d.temporary(formal.ty);
                d.body.push(d.body.function.copy(pos, register, value));
                Binding::Registers(register, 1)
            }
            _ => return Err(d.invalid("a result must go to a register or a parameter")),
        };
        let (registers, code) = d.body.transfer(pos, &binding, formal, direction)?;
        all_registers.extend(registers);
        all_code.extend(code);
    }
    Ok((all_registers, all_code))
}
