//! Emits LLVM IR text that LLVM 19 to 22 accept. The text is naive: LLVM's pipeline tidies it.

mod builder;
mod function;
mod machine;
mod module;
mod notes;
mod value;

pub use builder::{Builder, Products, Variable};
pub use machine::{Ordering, Scope};
pub use module::emit;
pub use value::{Scalar, Ty, Value};
