//! Proves that the two warps of a wave may run in lockstep, or says why they may not.
//!
//! Every answer errs towards the scheduled lowering, which is always right.

mod arms;
mod bystanders;
mod facts;
mod lockstep;
mod retry;
mod rivals;
mod uniformity;
mod waiting;

pub use arms::parted_barriers;
pub use lockstep::{Obstacle, Refusal, Unit, prove_lockstep};
pub use waiting::waiting_loops;
