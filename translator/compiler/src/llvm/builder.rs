//! Writes the instructions of one LLVM function. Methods take `&self`, so that calls can nest.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use super::{Scalar, Ty, Value, notes::Note, value::Name};
use crate::{
    Form,
    abi::Needs,
    ir::{Denormals, Space},
};

/// How matrices are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Products {
    /// By MFMA, where the target has one for the factors.
    OnMatrixCores,
    /// By each lane for its own elements. This is much slower.
    ByShuffles,
}

/// What all functions of a module agree on.
#[derive(Debug)]
pub struct Environment {
    /// The GPU that the code is for.
    pub target: crate::Target,
    /// Where the hidden arguments start among the kernel's.
    pub hidden_offset: u64,
    /// Where dynamic shared memory starts.
    pub dynamic_shared_offset: u64,
    /// The mode that the hardware runs in.
    pub denormals: Denormals,
    /// How the grid is dispatched.
    pub form: Form,
    /// How matrices are multiplied.
    pub products: Products,
    /// The buffers that the code emitted so far uses.
    pub needs: Cell<Needs>,
    pub(super) declarations: RefCell<BTreeSet<String>>,
    /// The definition of each [routine](Builder::routine), by its name.
    pub(super) routines: RefCell<BTreeMap<String, String>>,
}

/// A slot's start, an offset into it, and its size.
type SlotPlace = (Value, Value, u64);

/// The body of a function under construction.
pub struct Builder<'a> {
    /// The module that it is part of.
    pub environment: &'a Environment,
    allocas: RefCell<String>,
    code: RefCell<String>,
    names: Cell<u32>,
    /// How many registers have been handed to the matrix cores as factors.
    pub matrix_factors: Cell<u64>,
    pub(super) note: RefCell<Option<Note>>,
    /// The latest pointer made into a slot, and what [`Self::slot_around`] says of it.
    pub(super) into_slot: Cell<Option<(Value, SlotPlace)>>,
}

macro_rules! binary_methods {
    ($($name:ident)*) => {$(
        #[doc = concat!("LLVM's `", stringify!($name), "`.")]
        pub fn $name(&self, a: Value, b: Value) -> Value {
            self.binary(stringify!($name), a, b)
        }
    )*};
}

/// Values with commas between them.
pub(super) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

impl<'a> Builder<'a> {
    pub(super) fn new(environment: &'a Environment) -> Self {
        let (allocas, code) = Default::default();
        Self {
            environment,
            allocas,
            code,
            names: Cell::new(0),
            matrix_factors: Cell::new(0),
            note: RefCell::default(),
            into_slot: Cell::new(None),
        }
    }

    pub(super) fn finish(self) -> String {
        self.allocas.into_inner() + &self.code.into_inner()
    }

    fn number(&self) -> u32 {
        self.names.replace(self.names.get() + 1)
    }

    pub(super) fn fresh(&self, ty: Ty) -> Value {
        Value {
            ty,
            name: Name::Temporary(self.number()),
        }
    }

    /// Writes an instruction that has no result, or a label.
    pub fn line(&self, text: fmt::Arguments) {
        writeln!(self.code.borrow_mut(), "  {text}").expect("strings grow");
    }

    /// Writes an instruction and returns its result.
    pub fn assign(&self, ty: Ty, text: fmt::Arguments) -> Value {
        let result = self.fresh(ty);
        self.line(format_args!("{} = {text}", result.name));
        result
    }

    /// Any instruction on two values of one type.
    pub fn binary(&self, op: &str, a: Value, b: Value) -> Value {
        self.assign(a.ty, format_args!("{op} {a}, {}", b.name))
    }

    binary_methods!(add sub mul and or xor shl lshr fadd fmul);

    /// Inverts every bit.
    pub fn not(&self, a: Value) -> Value {
        self.xor(a, a.like(u64::MAX))
    }

    /// Compares integers.
    pub fn icmp(&self, relation: &str, a: Value, b: Value) -> Value {
        self.assign(
            a.ty.with(Scalar::Int(1)),
            format_args!("icmp {relation} {a}, {}", b.name),
        )
    }

    /// Compares floating-point numbers.
    pub fn fcmp(&self, relation: &str, a: Value, b: Value) -> Value {
        self.assign(
            a.ty.with(Scalar::Int(1)),
            format_args!("fcmp {relation} {a}, {}", b.name),
        )
    }

    /// Whether any bit is set.
    pub fn nonzero(&self, a: Value) -> Value {
        self.icmp("ne", a, a.like(0))
    }

    /// `condition ? a : b`. The value not taken may be poison.
    pub fn select(&self, condition: Value, a: Value, b: Value) -> Value {
        self.assign(a.ty, format_args!("select {condition}, {a}, {b}"))
    }

    /// Any conversion. One to the same type emits nothing.
    pub fn cast(&self, op: &str, a: Value, to: Ty) -> Value {
        if a.ty == to {
            a
        } else {
            self.assign(to, format_args!("{op} {a} to {to}"))
        }
    }

    /// The same bits as another type.
    pub fn bitcast(&self, a: Value, to: Ty) -> Value {
        let result = self.cast("bitcast", a, to);
        self.note_bitcast(a, result);
        result
    }

    /// Cuts or extends integers.
    pub fn resize(&self, a: Value, to: Ty, signed: bool) -> Value {
        let widen = if signed { "sext" } else { "zext" };
        self.cast(
            if to.bits() < a.ty.bits() {
                "trunc"
            } else {
                widen
            },
            a,
            to,
        )
    }

    /// Cuts or extends the bits of any value to make one of any type.
    pub fn reinterpret(&self, a: Value, to: Ty, signed: bool) -> Value {
        if a.ty.bits() == to.bits() {
            return self.bitcast(a, to);
        }
        let whole = self.bitcast(a, Ty::int(a.ty.bits()));
        self.bitcast(self.resize(whole, Ty::int(to.bits()), signed), to)
    }

    /// A vector of these elements, or the element if there is one.
    pub fn vector(&self, elements: &[Value]) -> Value {
        let ty = elements[0].ty.times(elements.len() as u32);
        if ty.lanes == 1 {
            return elements[0];
        }
        elements
            .iter()
            .enumerate()
            .fold(ty.undefined(), |vector, (lane, element)| {
                self.assign(
                    ty,
                    format_args!("insertelement {vector}, {element}, i32 {lane}"),
                )
            })
    }

    /// The elements of a vector, or a scalar by itself.
    pub fn elements(&self, vector: Value) -> Vec<Value> {
        let ty = vector.ty.times(1);
        let element = |lane| self.assign(ty, format_args!("extractelement {vector}, i32 {lane}"));
        if vector.ty == ty {
            vec![vector]
        } else {
            (0..vector.ty.lanes).map(element).collect()
        }
    }

    /// Calls an intrinsic by its full name, without `llvm.`, and declares it.
    pub fn call(&self, name: &str, result: Ty, arguments: &[Value]) -> Value {
        let types = list(arguments.iter().map(|argument| argument.ty));
        let declaration = format!("declare {result} @llvm.{name}({types})");
        self.environment
            .declarations
            .borrow_mut()
            .insert(declaration);
        let call = format_args!("call {result} @llvm.{name}({})", list(arguments));
        if result == Ty::VOID {
            self.line(call);
            return result.undefined();
        }
        self.assign(result, call)
    }

    /// Calls a function that stays out of line. The module's first call of it emits its `body`.
    pub fn routine(
        &self,
        name: &str,
        result: Ty,
        arguments: &[Value],
        body: impl FnOnce(&Builder, &[Value]) -> Value,
    ) -> Value {
        self.forget_note();
        let call = |values: &[Value]| {
            let all = list([self.arguments()].iter().chain(values));
            format!("{result} @\"telewarp:{name}\"({all})")
        };
        let routines = &self.environment.routines;
        if !routines.borrow().contains_key(name) {
            let b = Builder::new(self.environment);
            let parameters: Vec<_> = arguments.iter().map(|value| b.fresh(value.ty)).collect();
            match body(&b, &parameters) {
                _ if result == Ty::VOID => b.line(format_args!("ret void")),
                value => b.line(format_args!("ret {value}")),
            }
            let (header, body) = (call(&parameters), b.finish());
            let text = format!("define internal {header} noinline optsize #1 {{\n{body}}}\n\n");
            routines.borrow_mut().insert(name.to_owned(), text);
        }
        if result == Ty::VOID {
            self.line(format_args!("call {}", call(arguments)));
            return result.undefined();
        }
        self.assign(result, format_args!("call {}", call(arguments)))
    }

    /// If an operation's last address is known to be in a slot: that, the offset, and its size.
    pub fn slot_around(&self, pointer: Value) -> Option<(Value, Value, u64)> {
        let (latest, slot) = self.into_slot.get()?;
        (latest == pointer).then_some(slot)
    }

    /// Calls an intrinsic that is overloaded on, and returns, the type of its first argument.
    pub fn intrinsic(&self, name: &str, arguments: &[Value]) -> Value {
        let ty = arguments[0].ty;
        self.call(&format!("{name}.{}", ty.suffix()), ty, arguments)
    }

    /// The zeros above (`ctlz`) or below (`cttz`) all set bits.
    pub fn count_zeros(&self, name: &str, a: Value) -> Value {
        self.intrinsic(name, &[a, Ty::I1.constant(0)])
    }

    /// A pointer so many bytes further on.
    pub fn offset(&self, pointer: Value, bytes: Value) -> Value {
        if bytes.as_constant() == Some(0) {
            return pointer;
        }
        self.assign(
            pointer.ty,
            format_args!("getelementptr i8, {pointer}, {bytes}"),
        )
    }

    /// Private memory that lasts as long as the function runs.
    pub(super) fn alloca(&self, contents: fmt::Arguments) -> Value {
        let pointer = self.fresh(Ty::pointer(Space::Local));
        let line = format!("  {} = alloca {contents}, addrspace(5)\n", pointer.name);
        self.allocas.borrow_mut().push_str(&line);
        pointer
    }

    /// A variable, for values that [`Self::when`] or [`Self::repeat`] change.
    pub fn variable(&self, initial: Value) -> Variable<'_> {
        let variable = self.uninitialised(initial.ty);
        variable.set(initial);
        variable
    }

    pub(super) fn uninitialised(&self, ty: Ty) -> Variable<'_> {
        Variable {
            b: self,
            ty,
            pointer: self.alloca(format_args!("{ty}")),
        }
    }

    /// Runs `body` in the lanes where `condition` holds.
    pub fn when(&self, condition: Value, body: impl FnOnce()) {
        let n = self.number();
        self.line(format_args!(
            "br {condition}, label %then{n}, label %end{n}\nthen{n}:"
        ));
        body();
        self.line(format_args!("br label %end{n}\nend{n}:"));
    }

    /// Runs `body` until it returns false. No lane may depend on another to leave the loop.
    pub fn repeat(&self, body: impl FnOnce() -> Value) {
        let n = self.number();
        self.line(format_args!("br label %again{n}\nagain{n}:"));
        let again = body();
        self.line(format_args!(
            "br {again}, label %again{n}, label %end{n}\nend{n}:"
        ));
    }
}

/// A value that can change. LLVM keeps it in a register.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    b: &'a Builder<'a>,
    ty: Ty,
    pointer: Value,
}

impl Variable<'_> {
    /// Its present value.
    pub fn get(self) -> Value {
        self.b
            .assign(self.ty, format_args!("load {}, {}", self.ty, self.pointer))
    }

    /// Changes it.
    pub fn set(self, value: Value) {
        self.b.line(format_args!("store {value}, {}", self.pointer));
    }
}
