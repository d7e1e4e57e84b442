//! The functions that CUDA's driver gives to kernels: `printf`, `assert`, `malloc`, `free` and
//! `cudaGraphSetConditional`.
//!
//! Each is a routine outside the kernel, which finds its buffer through the hidden arguments. None
//! waits for another thread or has a stack.

mod heap;
mod output;

use crate::{
    abi::Needs,
    ir::{Access, Input, Meaning, Operation, Role, Space, Type},
    llvm::{Builder, Ty, Value},
};

/// A function that a module declares and leaves to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Takes a format and a buffer of arguments.
    Print,
    /// Takes an expression, a file, a line and a function.
    Assert,
    /// Takes a size, and maybe an alignment.
    Allocate,
    /// Takes an address.
    Free,
    /// Takes the handle of a graph's condition, which is the address of its word, and a value.
    SetCondition,
}

/// Each name, with the widths of its results and of its parameters.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, Service, &[u32], &[u32])] = &[
    ("vprintf",                           Service::Print,    &[32], &[64, 64]),
    ("__assertfail",                      Service::Assert,   &[],   &[64, 64, 32, 64, 64]),
    ("__assert_fail",                     Service::Assert,   &[],   &[64, 64, 32, 64]),
    ("malloc",                            Service::Allocate, &[64], &[64]),
    ("__nv_aligned_device_malloc",        Service::Allocate, &[64], &[64, 64]),
    ("__nv_aligned_device_malloc_impl",   Service::Allocate, &[64], &[64, 64]),
    ("__cuda_syscall_aligned_malloc",     Service::Allocate, &[64], &[64, 64]),
    ("free",                              Service::Free,     &[],   &[64]),
    ("cudaGraphSetConditional",           Service::SetCondition, &[], &[64, 32]),
];

impl Service {
    /// The service of this name, if it is declared with results and parameters of these widths.
    pub fn find(name: &str, [results, parameters]: &[Vec<u32>; 2]) -> Option<Self> {
        FUNCTIONS
            .iter()
            .find(|row| (row.0, row.2, row.3) == (name, results, parameters))
            .map(|row| row.1)
    }

    /// Whether a call comes back.
    pub fn returns(self) -> bool {
        self != Self::Assert
    }

    /// The operation's inputs, given the call's.
    pub fn inputs(self, mut arguments: Vec<Input>) -> Vec<Input> {
        for argument in &mut arguments {
            let narrow = argument.ty().size() == 4;
            argument.role = Role::Value(if narrow { Type::B32 } else { Type::B64 });
        }
        if self == Self::Print {
            // As an address it is traced to its slot, which can then stay in registers.
            arguments[1].role = Role::Address(Space::Generic);
        }
        arguments
    }
}

impl Operation for Service {
    fn meaning(&self) -> Meaning {
        match self {
            // A loop may ask again and again until another thread frees something.
            Self::Allocate => Meaning::Access(Access::Update),
            _ => Meaning::Service,
        }
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let needs = b.environment.needs.get();
        let writes = matches!(self, Self::Print | Self::Assert);
        b.environment.needs.set(Needs {
            output: needs.output || writes,
            heap: needs.heap || matches!(self, Self::Allocate | Self::Free),
            ..needs
        });
        vec![match self {
            Self::Print => output::print(b, x[0], x[1]),
            Self::Assert => b.routine("assert", Ty::VOID, &x[..4], output::assertion),
            Self::Allocate => {
                let alignment = x.get(1).copied().unwrap_or(Ty::I64.constant(1));
                b.routine("malloc", Ty::I64, &[x[0], alignment], heap::allocate)
            }
            Self::Free => b.routine("free", Ty::VOID, x, heap::free),
            Self::SetCondition => {
                store(b, pointer(b, Space::Global, x[0]), x[1]);
                return Vec::new();
            }
        }]
    }
}

fn wide(bits: u64) -> Value {
    Ty::I64.constant(bits)
}

fn pointer(b: &Builder, space: Space, address: Value) -> Value {
    b.cast("inttoptr", address, Ty::pointer(space))
}

fn load(b: &Builder, ty: Ty, pointer: Value) -> Value {
    b.assign(ty, format_args!("load {ty}, {pointer}"))
}

fn store(b: &Builder, pointer: Value, value: Value) {
    b.line(format_args!("store {value}, {pointer}"));
}
