//! Branches, calls, barriers, hardware registers and the other scalar instructions that are not
//! arithmetic.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use super::decoder::LITERAL;
use super::{Decoder, Form, Operand, Registers, Type};
use crate::FaultKind;
use crate::wave::{EXEC, Mode, VCC, Wave};

const HW_REG_MODE: u32 = 1;
const HW_REG_HW_ID: u32 = 4;
const HW_REG_XCC_ID: u32 = 20;
/// `llvm.debugtrap`, which the trap handler ignores when no debugger is attached.
const DEBUG_TRAP: u16 = 3;

#[derive(Clone, Copy)]
pub enum Control {
    End,
    /// Taken if `test` is not zero and `when` is true, or is zero and `when` is false.
    Branch {
        test: Operand,
        when: bool,
        dwords: i16,
    },
    /// Saves the next instruction's address, jumps, or both.
    Call {
        link: Option<u8>,
        target: Target,
    },
    Barrier,
    Sleep,
    Trap(u16),
    /// Writes back or invalidates caches.
    Fence,
    Clock {
        destination: u8,
        hertz: u64,
    },
    GetRegister {
        destination: u8,
        field: Field,
    },
    SetMode {
        source: Operand,
        field: Field,
    },
    /// Changes the register index, the operands that it applies to, or whether it applies at all.
    Index {
        index: Option<Operand>,
        operands: Option<u8>,
        enable: Option<bool>,
    },
    /// Moves between scalar registers, adding M0 to the number of one.
    MoveRelative {
        registers: [u8; 2],
        relative: usize,
        dwords: u8,
    },
}

#[derive(Clone, Copy)]
pub enum Target {
    Next,
    Relative(i16),
    Absolute(Operand),
}

/// Some bits of a hardware register.
#[derive(Clone, Copy)]
pub struct Field {
    register: u32,
    offset: u32,
    mask: u32,
}

/// Where a wave goes after a control instruction.
pub enum Flow {
    Next,
    /// To an address on the device.
    Jump(u64),
    Stop(Stop),
}

/// Why a wave gives up the host thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It can go on, once the others have had a turn.
    Yield,
    Barrier,
    End,
}

pub(super) fn sopp(d: &mut Decoder<'_>) -> Option<Form> {
    let immediate = d.field(0..=15) as u16;
    let branch = |test, when| {
        Some(Control::Branch {
            test,
            when,
            dwords: immediate as i16,
        })
    };
    let index = |operands, enable| {
        Some(Control::Index {
            index: None,
            operands,
            enable,
        })
    };
    let (name, control) = match d.field(16..=22) {
        0 => ("s_nop", None),
        1 => ("s_endpgm", Some(Control::End)),
        2 => ("s_branch", branch(Operand::None, false)),
        3 => ("s_wakeup", None),
        4 => ("s_cbranch_scc0", branch(Operand::Scc, false)),
        5 => ("s_cbranch_scc1", branch(Operand::Scc, true)),
        6 => ("s_cbranch_vccz", branch(Operand::Scalar(VCC), false)),
        7 => ("s_cbranch_vccnz", branch(Operand::Scalar(VCC), true)),
        8 => ("s_cbranch_execz", branch(Operand::Scalar(EXEC), false)),
        9 => ("s_cbranch_execnz", branch(Operand::Scalar(EXEC), true)),
        10 => ("s_barrier", Some(Control::Barrier)),
        12 => ("s_waitcnt", None),
        14 => ("s_sleep", Some(Control::Sleep)),
        15 => ("s_setprio", None),
        18 => (
            "s_trap",
            (immediate != DEBUG_TRAP).then_some(Control::Trap(immediate)),
        ),
        19 => ("s_icache_inv", None),
        20 => ("s_incperflevel", None),
        21 => ("s_decperflevel", None),
        22 => ("s_ttracedata", None),
        28 => ("s_set_gpr_idx_off", index(None, Some(false))),
        29 => ("s_set_gpr_idx_mode", index(Some(immediate as u8), None)),
        _ => return None,
    };
    d.show(name);
    Some(control.map_or(Form::Nothing, Form::Control))
}

pub(super) fn sop1(d: &mut Decoder<'_>) -> Option<Form> {
    let (opcode, destination, source) = (d.field(8..=15), d.field(16..=22), d.field(0..=7));
    Some(Form::Control(match opcode {
        28..=30 => {
            let (name, links, jumps) = match opcode {
                28 => ("s_getpc_b64", true, false),
                29 => ("s_setpc_b64", false, true),
                _ => ("s_swappc_b64", true, true),
            };
            d.show(name);
            let link = if links {
                Some(d.scalar(destination, 2)?)
            } else {
                None
            };
            let target = if jumps {
                Target::Absolute(d.source(source, Type::U64)?)
            } else {
                Target::Next
            };
            Control::Call { link, target }
        }
        42..=45 => {
            let (relative, dwords) = (usize::from(opcode < 44), 1 + opcode % 2);
            d.show(format_args!(
                "s_movrel{}_b{}",
                ["d", "s"][relative],
                32 * dwords
            ));
            let registers = [d.scalar(destination, dwords)?, d.scalar(source, dwords)?];
            Control::MoveRelative {
                registers,
                relative,
                dwords: dwords as u8,
            }
        }
        50 => {
            d.show("s_set_gpr_idx_idx");
            let index = Some(d.source(source, Type::U32)?);
            Control::Index {
                index,
                operands: None,
                enable: None,
            }
        }
        _ => return None,
    }))
}

pub(super) fn sopc(d: &mut Decoder<'_>) -> Option<Form> {
    (d.field(16..=22) == 17).then(|| d.show("s_set_gpr_idx_on"))?;
    let index = Some(d.source(d.field(0..=7), Type::U32)?);
    let operands = Some(d.field(8..=15) as u8);
    Some(Form::Control(Control::Index {
        index,
        operands,
        enable: Some(true),
    }))
}

pub(super) fn sopk(d: &mut Decoder<'_>) -> Option<Form> {
    let (register, offset) = (d.field(0..=5), d.field(6..=10));
    let field = Field {
        register,
        offset,
        mask: u32::MAX >> (31 - d.field(11..=15)) << offset,
    };
    let scalar = d.field(16..=22);
    Some(Form::Control(match (d.field(23..=27), register) {
        (17, HW_REG_MODE | HW_REG_HW_ID | HW_REG_XCC_ID) => {
            d.show("s_getreg_b32");
            Control::GetRegister {
                destination: d.scalar(scalar, 1)?,
                field,
            }
        }
        (18, HW_REG_MODE) => {
            d.show("s_setreg_b32");
            Control::SetMode {
                source: d.source(scalar, Type::U32)?,
                field,
            }
        }
        (20, HW_REG_MODE) => {
            d.show("s_setreg_imm32_b32");
            Control::SetMode {
                source: d.source(LITERAL, Type::U32)?,
                field,
            }
        }
        (21, _) => {
            d.show("s_call_b64");
            let (link, dwords) = (Some(d.scalar(scalar, 2)?), d.field(0..=15));
            d.show(dwords);
            Control::Call {
                link,
                target: Target::Relative(dwords as i16),
            }
        }
        _ => return None,
    }))
}

fn replace(register: &mut u32, mask: u32, value: u32) {
    *register = *register & !mask | value & mask;
}

impl Control {
    /// `next` is the following instruction's address on the device.
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, next: u64, has: Registers) -> Result<Flow, FaultKind> {
        let relative = |dwords: i16| Flow::Jump(next.wrapping_add_signed(4 * i64::from(dwords)));
        match *self {
            Self::End => return Ok(Flow::Stop(Stop::End)),
            Self::Barrier => return Ok(Flow::Stop(Stop::Barrier)),
            Self::Sleep => return Ok(Flow::Stop(Stop::Yield)),
            Self::Trap(number) => return Err(FaultKind::Trap(number)),
            Self::Branch { test, when, dwords } => {
                if (wave.uniform(test) != 0) == when {
                    return Ok(relative(dwords));
                }
            }
            Self::Call { link, target } => {
                let flow = match target {
                    Target::Next => Flow::Next,
                    Target::Relative(dwords) => relative(dwords),
                    Target::Absolute(address) => Flow::Jump(wave.uniform(address)),
                };
                if let Some(link) = link {
                    wave.set_pair(link, next);
                }
                return Ok(flow);
            }
            Self::Fence => fence(Ordering::SeqCst),
            Self::Clock { destination, hertz } => {
                static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
                let ticks = EPOCH.elapsed().as_nanos() * u128::from(hertz) / 1_000_000_000;
                wave.set_pair(destination, ticks as u64);
            }
            Self::GetRegister { destination, field } => {
                let value = match field.register {
                    HW_REG_MODE => wave.mode.0,
                    HW_REG_HW_ID => wave.hardware_id,
                    // All compute units are on the first die.
                    _ => 0,
                };
                wave.scalar[usize::from(destination)] = (value & field.mask) >> field.offset;
            }
            Self::SetMode { source, field } => {
                let value = (wave.uniform(source) as u32) << field.offset;
                replace(&mut wave.mode.0, field.mask, value);
            }
            Self::Index {
                index,
                operands,
                enable,
            } => {
                if let Some(index) = index.map(|index| wave.uniform(index)) {
                    replace(wave.m0(), 0xff, index as u32);
                }
                if let Some(operands) = operands {
                    replace(wave.m0(), 0xf000, u32::from(operands) << 12);
                }
                if let Some(enable) = enable {
                    replace(&mut wave.mode.0, Mode::INDEXED, if enable { !0 } else { 0 });
                }
            }
            Self::MoveRelative {
                registers,
                relative,
                dwords,
            } => {
                let mut registers = registers.map(usize::from);
                registers[relative] += *wave.m0() as usize;
                let end = registers[relative] + usize::from(dwords);
                if end > has.sgprs.into() {
                    return Err(FaultKind::Register(format!("s{}", end - 1)));
                }
                let [to, from] = registers;
                wave.scalar
                    .copy_within(from..from + usize::from(dwords), to);
            }
        }
        Ok(Flow::Next)
    }
}
