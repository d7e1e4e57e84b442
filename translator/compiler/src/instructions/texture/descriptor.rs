//! Reads a descriptor, which does not change while a kernel runs.

use std::mem::offset_of;

use telewarp_ptx::texture::{self, Beyond, Descriptor, Number};

use super::{int, widen};
use crate::{
    ir::Space,
    llvm::{Builder, Ty, Value},
};

/// The descriptor that a handle points to.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub b: &'a Builder<'a>,
    pointer: Value,
}

fn field(b: &Builder, pointer: Value, offset: usize, ty: Ty) -> Value {
    let field = b.offset(pointer, Ty::I64.constant(offset as u64));
    let load = format_args!("load {ty}, {field}, align 4, !invariant.load !{{}}");
    b.assign(ty, load)
}

macro_rules! fields {
    ($($name:ident: $ty:expr),*) => {$(
        pub fn $name(self) -> Value {
            field(self.b, self.pointer, offset_of!(Descriptor, $name), $ty)
        }
    )*};
}

impl<'a> Image<'a> {
    pub fn new(b: &'a Builder<'a>, handle: Value) -> Self {
        let pointer = b.cast("inttoptr", handle, Ty::pointer(Space::Constant));
        Self { b, pointer }
    }

    fields!(
        role: Ty::I32,
        format: Ty::I32,
        number: Ty::I32,
        channel_bytes: Ty::I32,
        channels: Ty::I32,
        flags: Ty::I32,
        beyond: Ty::I32.times(3),
        layers: Ty::I32,
        last_level: Ty::I32,
        level_bias: Ty::F32,
        level_range: Ty::F32.times(2),
        border: Ty::I32.times(4)
    );

    pub fn has(self, flag: u32) -> Value {
        self.b.nonzero(self.b.and(self.flags(), int(flag)))
    }

    /// Whether its channels are one of these kinds of number.
    pub fn holds<const N: usize>(self, kinds: [Number; N]) -> Value {
        self.is_among(self.number(), kinds.map(|kind| kind as u32))
    }

    /// Whether one of these lies beyond an axis's ends.
    pub fn ends_in<const N: usize>(self, axis: usize, modes: [Beyond; N]) -> Value {
        let mode = self.b.elements(self.beyond())[axis];
        self.is_among(mode, modes.map(|mode| mode as u32))
    }

    fn is_among<const N: usize>(self, value: Value, choices: [u32; N]) -> Value {
        let is = |choice| self.b.icmp("eq", value, int(choice));
        let none = Ty::I1.constant(0);
        (choices.into_iter()).fold(none, |any, choice| self.b.or(any, is(choice)))
    }

    pub fn texel_bytes(self) -> Value {
        self.b.mul(self.channel_bytes(), self.channels())
    }

    /// A mipmap level, or the last if there are fewer.
    pub fn level(self, index: Value) -> Level {
        let b = self.b;
        let index = match index.as_constant() {
            Some(0) => index,
            _ => b.intrinsic("umin", &[index, self.last_level()]),
        };
        let step = int(size_of::<texture::Level>() as u32);
        let level = b.offset(self.pointer, widen(b, b.mul(index, step)));
        let read = |offset, ty| field(b, level, offset_of!(Descriptor, levels) + offset, ty);
        Level {
            start: read(offset_of!(texture::Level, start), Ty::I64),
            slice_bytes: read(offset_of!(texture::Level, slice_bytes), Ty::I64),
            row_bytes: read(offset_of!(texture::Level, row_bytes), Ty::I32),
            size: [0, 4, 8].map(|axis| read(offset_of!(texture::Level, size) + axis, Ty::I32)),
        }
    }
}

/// The fields of a [`texture::Level`].
pub struct Level {
    start: Value,
    slice_bytes: Value,
    row_bytes: Value,
    pub size: [Value; 3],
}

impl Level {
    /// The address of a byte of a row of a slice. `offset` is 64 bits wide.
    pub fn address(&self, b: &Builder, offset: Value, row: Value, slice: Value) -> Value {
        let rows = b.mul(widen(b, row), widen(b, self.row_bytes));
        let slices = b.mul(widen(b, slice), self.slice_bytes);
        b.add(b.add(self.start, offset), b.add(rows, slices))
    }
}

/// Whether each index is below its axis's size.
pub fn is_inside(b: &Builder, index: [Value; 3], size: [Value; 3]) -> Value {
    let [x, y, z] = [0, 1, 2].map(|axis| b.icmp("ult", index[axis], size[axis]));
    b.and(x, b.and(y, z))
}
