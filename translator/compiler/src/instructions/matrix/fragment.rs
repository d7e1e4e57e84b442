//! A matrix in the registers of a warp, of which any lane can read any element.

use std::{cell::RefCell, collections::HashMap};

use super::layout::{Bit, Layout, Place, evaluate, fixed_part};
use crate::llvm::{Builder, Ty, Value};

pub struct Fragment<'a> {
    b: &'a Builder<'a>,
    pub layout: &'a Layout,
    /// This lane's registers, as integers.
    pub registers: Vec<Value>,
    /// What has been read from other lanes, by lane and register.
    fetched: RefCell<HashMap<(Vec<Bit>, usize), Value>>,
}

impl<'a> Fragment<'a> {
    pub fn new(b: &'a Builder<'a>, layout: &'a Layout, registers: &[Value]) -> Self {
        let as_integer = |&value: &Value| b.bitcast(value, Ty::int(value.ty.bits()));
        Self {
            b,
            layout,
            registers: registers.iter().map(as_integer).collect(),
            fetched: RefCell::default(),
        }
    }

    /// The number of the register that holds an element, if all lanes mean the same one.
    pub fn register_at(&self, place: &Place) -> usize {
        (fixed_part(&self.layout.locate(place).1) / self.layout.packing()) as usize
    }

    /// The whole register that holds an element.
    pub fn word(&self, place: &Place) -> Value {
        let (lane, element) = self.layout.locate(place);
        let packed = self.layout.packing().ilog2() as usize;
        self.choose(&lane, &element[packed..], 0)
    }

    /// The bits of an element.
    pub fn element(&self, place: &Place) -> Value {
        let (b, word, bits) = (self.b, self.word(place), self.layout.bits);
        let packed = self.layout.packing().ilog2() as usize;
        if packed == 0 {
            return word;
        }
        let position = evaluate(b, &self.layout.locate(place).1[..packed]);
        let shift = b.mul(position, position.like(bits.into()));
        b.resize(b.lshr(word, shift), Ty::int(bits), false)
    }

    /// Register `first + register` of a lane. Where lanes want different ones, all fetch each.
    fn choose(&self, lane: &[Bit], register: &[Bit], first: usize) -> Value {
        let Some((top, rest)) = register.split_last() else {
            return self.fetch(lane, first);
        };
        let half = |upper: usize| self.choose(lane, rest, first + (upper << rest.len()));
        match top {
            Bit::Zero => half(0),
            Bit::One => half(1),
            Bit::Lane(_) => {
                let upper = self.b.nonzero(evaluate(self.b, &[*top]));
                self.b.select(upper, half(1), half(0))
            }
        }
    }

    fn fetch(&self, lane: &[Bit], register: usize) -> Value {
        let own = self.registers[register];
        if (0..).zip(lane).all(|(n, &bit)| bit == Bit::Lane(n)) {
            return own;
        }
        let mut fetched = self.fetched.borrow_mut();
        let entry = fetched.entry((lane.to_vec(), register));
        *entry.or_insert_with(|| exchange(self.b, own, evaluate(self.b, lane)))
    }
}

/// An integer of any number of words, as another lane of the warp holds it.
pub fn exchange(b: &Builder, value: Value, lane: Value) -> Value {
    let words = b.elements(b.bitcast(value, Ty::I32.times(value.ty.bits() / 32)));
    let theirs: Vec<_> = words.iter().map(|&word| b.shuffle(word, lane)).collect();
    b.bitcast(b.vector(&theirs), value.ty)
}

/// The registers that hold these consecutive pieces of a lane's fragment.
pub fn pack(b: &Builder, pieces: &[Value]) -> Vec<Value> {
    let bits = pieces[0].ty.bits();
    if bits >= 32 {
        return pieces.to_vec();
    }
    let words = pieces.chunks((32 / bits) as usize);
    words
        .map(|word| b.bitcast(b.vector(word), Ty::I32))
        .collect()
}
