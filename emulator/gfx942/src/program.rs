//! A code object's decoded instructions, and the loop that runs a wave through them.

use crate::FaultKind;
use crate::isa::control::{Flow, Stop};
use crate::isa::{self, Form, Instruction};
use crate::wave::{Context, Wave};

/// What an access that may be a spin-wait takes from a wave's turn, counted in instructions.
const POLL_COST: u32 = 128;

pub struct Program {
    instructions: Vec<Instruction>,
    /// For each dword, the instruction that starts there, or else a number past the last.
    starts: Vec<u32>,
    /// The first dword's address on the device.
    address: u64,
}

/// How a wave's turn went.
pub struct Turn {
    pub executed: u32,
    /// A fault comes with its instruction's address on the device.
    pub outcome: Result<Stop, (FaultKind, u64)>,
}

impl Program {
    pub fn decode(text: &[u8], address: u64) -> Self {
        let words: Vec<u32> = text
            .as_chunks()
            .0
            .iter()
            .map(|it| u32::from_le_bytes(*it))
            .collect();
        let (mut instructions, mut starts) = (Vec::new(), vec![u32::MAX; words.len()]);
        let mut position = 0;
        while position < words.len() {
            let instruction = isa::decode(&words, position);
            starts[position] = instructions.len() as u32;
            position += usize::from(instruction.dwords);
            instructions.push(instruction);
        }
        instructions.shrink_to_fit();
        Self {
            instructions,
            starts,
            address,
        }
    }

    /// What cannot be executed, described for the user.
    pub fn unknown(&self) -> impl Iterator<Item = &String> {
        self.instructions.iter().filter_map(|it| match &it.form {
            Form::Unknown(what) => Some(what),
            _ => None,
        })
    }

    /// The index of the instruction at an address on the device.
    #[inline(always)]
    pub fn find(&self, address: u64) -> Result<usize, FaultKind> {
        let offset = address.wrapping_sub(self.address);
        match self.starts.get((offset / 4) as usize) {
            Some(&index) if index != u32::MAX && offset.is_multiple_of(4) => Ok(index as usize),
            _ => Err(FaultKind::BadJump(address)),
        }
    }

    fn address_of(&self, position: u32) -> u64 {
        self.address + 4 * u64::from(position)
    }

    /// The address of the instruction at which a wave has just stopped.
    pub fn previous_address(&self, wave: &Wave) -> u64 {
        self.address_of(self.instructions[wave.next - 1].position)
    }

    /// Runs a wave until it stops or has used about `budget` instructions.
    pub fn run(&self, wave: &mut Wave, context: &mut Context<'_>, budget: u32) -> Turn {
        match context.host {
            Some(host) => host.run(
                #[inline(always)]
                || self.interpret(wave, context, budget),
            ),
            None => self.interpret(wave, context, budget),
        }
    }

    #[inline(always)]
    fn interpret(&self, wave: &mut Wave, context: &mut Context<'_>, mut budget: u32) -> Turn {
        let (mut next, mut executed) = (wave.next, 0);
        let outcome = loop {
            if executed >= budget {
                break Ok(Stop::Yield);
            }
            let Some(instruction) = self.instructions.get(next) else {
                let end = self.address_of(self.starts.len() as u32);
                break Err((FaultKind::BadJump(end), end));
            };
            (next, executed) = (next + 1, executed + 1);
            match self.step(instruction, wave, context, &mut next, &mut budget) {
                Ok(None) => {}
                Ok(Some(stop)) => break Ok(stop),
                Err(kind) => break Err((kind, self.address_of(instruction.position))),
            }
        };
        wave.next = next;
        Turn { executed, outcome }
    }

    #[inline(always)]
    fn step(
        &self,
        instruction: &Instruction,
        wave: &mut Wave,
        context: &mut Context<'_>,
        next: &mut usize,
        budget: &mut u32,
    ) -> Result<Option<Stop>, FaultKind> {
        if !instruction.needs.fit(context.allocated) {
            return Err(instruction.needs.excess(context.allocated));
        }
        match &instruction.form {
            Form::Nothing => {}
            Form::Scalar(arithmetic) => arithmetic.execute(wave),
            Form::Vector(arithmetic) => arithmetic.execute(wave, context)?,
            Form::CrossLane(movement) => match context.host {
                Some(host) => host.run(
                    #[inline(always)]
                    || movement.execute(wave),
                ),
                None => movement.execute_portably(wave),
            },
            Form::ScalarLoad(load) => load.execute(wave, context)?,
            Form::Memory(transfer) => {
                transfer.execute(wave, context)?;
                if transfer.may_poll() {
                    *budget = budget.saturating_sub(POLL_COST);
                }
            }
            Form::Matrix(product) => match context.host {
                Some(host) => host.run(
                    #[inline(always)]
                    || product.execute(wave, context.buffers),
                ),
                None => product.execute_portably(wave, context.buffers),
            },
            Form::Control(control) => {
                let after = self.address_of(instruction.position + u32::from(instruction.dwords));
                match control.execute(wave, after, context.allocated)? {
                    Flow::Next => {}
                    Flow::Jump(address) => *next = self.find(address)?,
                    Flow::Stop(stop) => return Ok(Some(stop)),
                }
            }
            Form::Unknown(what) => return Err(FaultKind::UnknownInstruction(what.clone())),
        }
        Ok(None)
    }
}
