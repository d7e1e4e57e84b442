//! A wave's registers and scratch, and what it can reach outside itself.

use std::hint::cold_path;

use crate::address_space::Global;
use crate::isa::{Operand, Registers, Type, matrix};
use crate::lanes::{LANES, Lanes, WideHost};

/// What registers and memories hold before a kernel writes them. As a float or a pair of them it
/// is huge, as an index it is out of range, and as half of a pointer it is unmapped.
pub const GARBAGE: u32 = 0xf6ad_f5ef;
/// Where the AGPRs start in [`Wave::vector`].
pub const AGPR_BASE: u16 = 256;
pub const VCC: u8 = 106;
pub const M0: u8 = 124;
pub const EXEC: u8 = 126;

/// Memory that is aligned for any access, and for the host's caches.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Line(pub [[u8; 4]; 16]);

/// The MODE register.
#[derive(Clone, Copy)]
pub struct Mode(pub u32);

/// A direction of rounding, as the MODE register numbers them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Up,
    Down,
    Zero,
}

impl Mode {
    pub const CLAMP_NAN_TO_ZERO: u32 = 1 << 8;
    pub const IEEE: u32 = 1 << 9;
    pub const HALF_OVERFLOW_SATURATES: u32 = 1 << 23;
    pub const INDEXED: u32 = 1 << 27;

    pub fn has(self, bit: u32) -> bool {
        self.0 & bit != 0
    }

    /// Whether floats round to nearest and keep their denormals.
    pub fn is_ieee_default(self) -> bool {
        self.0 & 0xff == 0xf0
    }

    /// Single precision has one pair of bits in each field; the others share the next pair.
    fn field(self, first: u32, ty: Type) -> u32 {
        self.0 >> (first + if ty == Type::F32 { 0 } else { 2 }) & 3
    }

    pub fn rounding(self, ty: Type) -> Rounding {
        use Rounding::*;
        [Nearest, Up, Down, Zero][self.field(0, ty) as usize]
    }

    pub fn flushes_inputs(self, ty: Type) -> bool {
        self.field(4, ty) & 1 == 0
    }

    pub fn flushes_outputs(self, ty: Type) -> bool {
        self.field(4, ty) & 2 == 0
    }
}

/// The VGPRs, the AGPRs, and one more so that every register has a successor to pair with.
#[repr(align(64))]
pub struct VectorFile(pub [Lanes; 2 * AGPR_BASE as usize + 1]);

pub struct Wave {
    pub vector: Box<VectorFile>,
    /// Indexed by operand number, so VCC, M0 and EXEC are among them. Any `u8` and its successor
    /// are in range.
    pub scalar: [u32; 257],
    pub scc: bool,
    pub mode: Mode,
    /// The next instruction's index in the program.
    pub next: usize,
    /// The HW_ID register.
    pub hardware_id: u32,
    pub scratch: Scratch,
}

impl Wave {
    pub fn new() -> Self {
        Self {
            // SAFETY: the file is an array of integers, for which zero bytes are a value.
            vector: unsafe { Box::new_zeroed().assume_init() },
            scalar: [0; _],
            scc: false,
            mode: Mode(0),
            next: 0,
            hardware_id: 0,
            scratch: Scratch::default(),
        }
    }

    /// Wipes out what the last wave left in the registers that the next one can reach.
    pub fn scramble(&mut self, allocated: Registers) {
        let (vgprs, agprs) = self.vector.0.split_at_mut(AGPR_BASE.into());
        vgprs[..allocated.vgprs.into()]
            .as_flattened_mut()
            .fill(GARBAGE);
        agprs[..allocated.agprs.into()]
            .as_flattened_mut()
            .fill(GARBAGE);
        self.scalar[..EXEC.into()].fill(GARBAGE);
        self.scc = true;
    }

    #[inline(always)]
    pub fn lanes(&self, register: u16) -> &Lanes {
        &self.vector.0[usize::from(register)]
    }

    #[inline(always)]
    pub fn lanes_mut(&mut self, register: u16) -> &mut Lanes {
        &mut self.vector.0[usize::from(register)]
    }

    #[inline(always)]
    pub fn pair(&self, register: u8) -> u64 {
        let register = usize::from(register);
        u64::from(self.scalar[register]) | u64::from(self.scalar[register + 1]) << 32
    }

    #[inline(always)]
    pub fn set_pair(&mut self, register: u8, value: u64) {
        self.scalar[usize::from(register)] = value as u32;
        self.scalar[usize::from(register) + 1] = (value >> 32) as u32;
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.pair(EXEC)
    }

    pub fn m0(&mut self) -> &mut u32 {
        &mut self.scalar[usize::from(M0)]
    }

    /// The 64 bits at an operand that is the same in all lanes; 32-bit users drop the high half.
    #[inline(always)]
    pub fn uniform(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Scalar(register) => self.pair(register),
            Operand::Constant([low, high]) => u64::from(low) | u64::from(high) << 32,
            Operand::None | Operand::Vector(_) => 0,
            // Marking these makes the rest a pair of branches, which is faster than a jump table.
            Operand::IsZero(register) => {
                cold_path();
                (self.pair(register) == 0).into()
            }
            Operand::Scc => {
                cold_path();
                self.scc.into()
            }
        }
    }

    /// A register and its successor.
    #[inline(always)]
    pub fn lanes_pair(&self, first: u16) -> &[Lanes; 2] {
        let pair = &self.vector.0[first.into()..][..2];
        pair.try_into().expect("the slice has two registers")
    }

    /// The 64 bits at any operand in all lanes: the registers themselves, or else `buffer`.
    #[inline(always)]
    pub fn planes<'a>(&'a self, operand: Operand, buffer: &'a mut [Lanes; 2]) -> &'a [Lanes; 2] {
        if let Operand::Vector(first) = operand {
            return self.lanes_pair(first);
        }
        let value = self.uniform(operand);
        buffer[0] = [value as u32; LANES];
        buffer[1] = [(value >> 32) as u32; LANES];
        buffer
    }

    /// One lane's value of any operand, 64 bits wide.
    #[inline(always)]
    pub fn lane(&self, operand: Operand, lane: usize) -> u64 {
        match operand {
            Operand::Vector(register) => {
                let (low, high) = (self.lanes(register)[lane], self.lanes(register + 1)[lane]);
                u64::from(low) | u64::from(high) << 32
            }
            _ => self.uniform(operand),
        }
    }
}

/// A wave's private memory, lane after lane. Stacks are mostly unused, so garbage is laid down
/// only as far as the wave reaches.
#[derive(Default)]
pub struct Scratch {
    dwords: Vec<u32>,
    /// Bytes that each lane may use.
    pub size: u32,
    /// Bytes from one lane to the next.
    pub stride: u32,
    filled: u32,
}

impl Scratch {
    const CACHE_LINE: u32 = 64;

    pub fn reset(&mut self, size: u32) {
        // An odd number of cache lines keeps the lanes from competing for one cache set.
        self.stride = (size.div_ceil(Self::CACHE_LINE) | 1) * Self::CACHE_LINE;
        (self.size, self.filled) = (size, 0);
        let dwords = self.stride as usize / 4 * LANES;
        if self.dwords.len() < dwords {
            self.dwords = vec![0; dwords];
        }
    }

    /// Lane 0's host address, with every lane ready up to byte `end`, which is at most `size`.
    pub fn reach(&mut self, end: u32) -> u64 {
        if end > self.filled {
            let end = end.next_multiple_of(Self::CACHE_LINE);
            for lane in self
                .dwords
                .chunks_exact_mut(self.stride as usize / 4)
                .take(LANES)
            {
                lane[self.filled as usize / 4..end as usize / 4].fill(GARBAGE);
            }
            self.filled = end;
        }
        self.dwords.as_mut_ptr() as u64
    }
}

/// Working space that a host thread reuses from one instruction to the next.
#[repr(C, align(64))]
pub struct Buffers {
    pub sources: [[Lanes; 2]; 4],
    pub results: [Lanes; 3],
    pub offsets: Lanes,
    pub matrix: matrix::Workspace,
}

impl Buffers {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            sources: [[[0; _]; _]; _],
            results: [[0; _]; _],
            offsets: [0; _],
            matrix: matrix::Workspace::EMPTY,
        })
    }
}

/// Everything but the wave that an instruction can touch.
pub struct Context<'a> {
    pub global: Global<'a>,
    pub lds: &'a mut [Line],
    pub buffers: &'a mut Buffers,
    pub allocated: Registers,
    pub host: Option<WideHost>,
}
