//! BLAS routines, each described once for the client and the worker.
//!
//! A row of the catalogue gives a family's names and what each [parameter](Parameter) means. The
//! client's entry points and checks, the memory that a call covers, and the arguments for the
//! node's library all follow from it. Both ends run [`CallRoutine::check`], so a worker refuses
//! only what no client sends.

mod call;
mod catalogue;
mod family;
pub mod lt;
mod operands;
mod reading;
mod refusal;
mod routine;
mod types;

pub use call::{Argument, Call, CallRoutine, Extent};
pub use reading::Scalar;
pub use refusal::Refusal;
pub use routine::{Element, Operand, Parameter, Place, Routine};
pub use types::{Diagonal, Fill, Operation, Side, Type};
