//! The instruction set: for each family, its tables, its decoder and its execution.
//!
//! Decoding does all that does not depend on a wave's state, and notes the highest register that
//! the instruction names. The interpreter compares that with the kernel's allocation before it
//! executes the instruction, so the families index registers freely.

pub mod control;
mod decoder;
pub mod matrix;
pub mod memory;
mod number;
pub mod scalar;
pub mod vector;

use std::ops::RangeInclusive;

use decoder::Decoder;
pub use decoder::{Operand, Registers, Type};

/// A decoded instruction.
pub struct Instruction {
    pub form: Form,
    pub needs: Registers,
    /// Its place in the executable segment, in dwords.
    pub position: u32,
    pub dwords: u8,
}

/// What an instruction does, by the piece of code that executes it.
#[repr(u8)]
pub enum Form {
    /// Waits, hints and padding, which mean nothing without time and caches.
    Nothing,
    Scalar(scalar::Arithmetic),
    Control(control::Control),
    Vector(vector::Arithmetic),
    CrossLane(vector::CrossLane),
    ScalarLoad(memory::ScalarLoad),
    Memory(memory::Transfer),
    Matrix(matrix::Product),
    /// What cannot be executed, described for the user.
    Unknown(String),
}

/// An instruction as the interpreter understands it, in LLVM's assembly syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disassembly {
    /// Its length in bytes.
    pub len: usize,
    /// Its name, without a suffix for the encoding.
    pub mnemonic: String,
    /// Its registers and constants in order, then any address offsets that are not zero. Other
    /// modifiers, and the immediates of control instructions, are left out.
    pub operands: Vec<String>,
}

/// Decodes the instruction at the start of `words`; `None` if the interpreter cannot execute it.
pub fn disassemble(words: &[u32]) -> Option<Disassembly> {
    let mut decoder = Decoder::new(words, true);
    (encoding(*words.first()?).decode)(&mut decoder)?;
    decoder.into_disassembly()
}

/// Decodes the instruction at `position`, which must be within `text`.
pub fn decode(text: &[u32], position: usize) -> Instruction {
    let words = &text[position..];
    let encoding = encoding(words[0]);
    let mut decoder = Decoder::new(words, false);
    let form = (encoding.decode)(&mut decoder).filter(|_| decoder.is_complete());
    let dwords = decoder.dwords.max(encoding.dwords).min(words.len());
    let form = form.unwrap_or_else(|| {
        let (name, opcode) = (encoding.name, decoder.field(encoding.opcode));
        Form::Unknown(format!(
            "{name} opcode {opcode}, encoded as {:08x?}",
            &words[..dwords]
        ))
    });
    Instruction {
        form,
        needs: decoder.needs,
        position: position as u32,
        dwords: dwords as u8,
    }
}

struct Encoding {
    name: &'static str,
    dwords: usize,
    opcode: RangeInclusive<u32>,
    decode: Decode,
}

type Decode = fn(&mut Decoder<'_>) -> Option<Form>;

/// The encoding that the first nine bits of an instruction select.
fn encoding(word: u32) -> Encoding {
    let (name, dwords, opcode, decode): (_, _, _, Decode) = match word >> 23 {
        0x000..=0x0f7 => ("VOP2", 1, 25..=30, vector::decode::vop2),
        0x0f8..=0x0fb => ("VOPC", 1, 17..=24, vector::decode::vopc),
        0x0fc..=0x0ff => ("VOP1", 1, 9..=16, vector::decode::vop1),
        0x100..=0x15f => ("SOP2", 1, 23..=29, scalar::sop2),
        0x160..=0x17c => ("SOPK", 1, 23..=27, scalar::sopk),
        0x17d => ("SOP1", 1, 8..=15, scalar::sop1),
        0x17e => ("SOPC", 1, 16..=22, scalar::sopc),
        0x17f => ("SOPP", 1, 16..=22, control::sopp),
        0x180..=0x187 => ("SMEM", 2, 18..=25, memory::decode::smem),
        0x1a0..=0x1a6 => ("VOP3", 2, 16..=25, vector::decode::vop3),
        0x1a7 => ("VOP3P", 2, 16..=22, vector::packed::vop3p),
        0x1b0..=0x1b7 => ("DS", 2, 17..=24, memory::decode::ds),
        0x1b8..=0x1bf => ("FLAT", 2, 18..=24, memory::decode::flat),
        0x1c0..=0x1c7 => ("MUBUF", 2, 18..=24, memory::decode::mubuf),
        0x1d0..=0x1d7 => ("MTBUF", 2, 15..=18, |_| None),
        _ => ("reserved", 1, 26..=31, |_| None),
    };
    Encoding {
        name,
        dwords,
        opcode,
        decode,
    }
}
