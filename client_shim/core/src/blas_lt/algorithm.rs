//! The one algorithm that heuristics offer. It stands for whichever kernel the node's library
//! picks when it sees the call, so its tuning attributes are kept but have no effect.

use super::descriptor::{Kind, answer};
use super::{Algorithm, Descriptor, plan};
use crate::blas::{Result, Status};
use crate::host::Pointer;

/// `CUBLASLT_ALGO_CONFIG_ID` of the algorithm.
pub const ALGORITHM_ID: i32 = 0;

/// Every pointer mode but that with a vector of betas.
const POINTER_MODES: u64 = 0b11011;

/// `cublasLtMatmulAlgoCapAttributes_t`: numbers, sizes and values. The lists of tiles (6) and of
/// stages (13) are empty.
const CAPABILITIES: &[(&[u32], usize, u64)] = &[
    // No split-K, reduction, swizzling, triangle, option, tiled order, negative leading dimension,
    // counters, arrays of pointers or emulation.
    (&[0, 1, 2, 5, 7, 10, 14, 20, 21, 22, 23], 4, 0),
    // Strided batches, D apart from C, and no alignment asked of A, B, C and D.
    (&[3, 4, 16, 17, 18, 19], 4, 1),
    (&[6, 13], 0, 0),
    (&[11], 4, POINTER_MODES),
    (&[12], 4, plan::EPILOGUES as u64),
    // Nothing is known of the instructions that the node will use.
    (&[15], 8, 0),
];

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
pub struct Choice {
    algorithm: [u64; Algorithm::BYTES / 8],
    workspace_bytes: usize,
    state: u32,
    waves: f32,
    reserved: [i32; 4],
}

impl Choice {
    /// The algorithm with its defaults. It needs no workspace, though it can use one.
    pub fn only() -> Result<Self> {
        let mut choice = Self {
            waves: 1.0,
            ..Self::default()
        };
        Descriptor::<Algorithm>::within(&mut choice.algorithm).init_algorithm(ALGORITHM_ID)?;
        Ok(choice)
    }

    /// The same for an algorithm that the program has configured.
    pub fn of(algorithm: &Descriptor<Algorithm>) -> Result<Self> {
        let mut choice = Self::only()?;
        algorithm.copy_to(&Descriptor::within(&mut choice.algorithm))?;
        Ok(choice)
    }
}

/// Fails unless the algorithm serves these types of sums, of scalars, and of A, B, C and D.
pub fn check_types(compute: i32, scale: u32, matrices: [u32; 4]) -> Result {
    plan::types(compute.into(), scale, matrices).map(drop)
}

impl Descriptor<Algorithm> {
    /// Fills the program's structure with the algorithm of this number.
    pub fn init_algorithm(&self, id: i32) -> Result {
        if id != ALGORITHM_ID {
            return Err(Status::InvalidValue);
        }
        self.init(Algorithm::BYTES, &[])
    }

    /// Answers a query for what the algorithm can do.
    pub fn capability(&self, number: u32, to: Pointer, room: usize, size: Pointer) -> Result {
        self.check()?;
        let found = CAPABILITIES.iter().find(|row| row.0.contains(&number));
        let &(_, bytes, value) = found.ok_or(Status::InvalidValue)?;
        answer(&value.to_le_bytes()[..bytes], to, room, size)
    }
}
