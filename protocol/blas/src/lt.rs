//! The one message of cuBLASLt: `D = activation(alpha op(A) op(B) + beta C + bias)`.
//!
//! Descriptors stay in the client, which sends each multiplication whole and in column order.
//! Both ends run [`Matmul::check`].

use rkyv::{Archive, Deserialize, Serialize};
use telewarp_protocol::handle::Address;

use crate::{Refusal, Type};

/// The most rows, columns or batches: the node's library indexes with 32 bits.
pub const MAX_SIZE: u64 = i32::MAX as u64;

/// The types of A and B, of C and D, and of alpha and beta, that go together.
const TYPES: [[Type; 3]; 8] = [
    [Type::F16, Type::F16, Type::F16],
    [Type::F16, Type::F16, Type::F32],
    [Type::F16, Type::F32, Type::F32],
    [Type::BF16, Type::BF16, Type::F32],
    [Type::BF16, Type::F32, Type::F32],
    [Type::F32, Type::F32, Type::F32],
    [Type::F64, Type::F64, Type::F64],
    [Type::I8, Type::I32, Type::I32],
];

/// A function that is applied to each element of the result.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    None,
    Relu,
    /// With the approximation by `tanh`.
    Gelu,
}

/// Alpha or beta.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// The bits of a value.
    Value(u64),
    /// A value that is read when the stream gets there.
    At(Address),
    /// A value for each row of D. Only alpha can be one.
    PerRow(Address),
}

/// All that the choice of a kernel depends on. Arrays are in the order A, B, C, D.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The numbers of the [`Type`]s of A and B, of C and D, and of alpha and beta.
    pub types: [u32; 3],
    /// D's rows and columns, and the length of each sum.
    pub sizes: [u64; 3],
    pub batches: u64,
    pub transposed: [bool; 2],
    /// The elements from one column to the next.
    pub leading: [u64; 4],
    /// The elements from one matrix of a batch to the next.
    pub strides: [u64; 4],
    /// The number of the bias's [`Type`], if there is a bias.
    pub bias_type: Option<u32>,
    pub activation: Activation,
}

/// Multiplies matrices. It travels in a `CallLibrary`.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matmul {
    pub problem: Problem,
    pub matrices: [Address; 4],
    pub alpha: Factor,
    pub beta: Factor,
    /// A value for each row of D, which all of a batch share.
    pub bias: Address,
    /// Memory of the program's that the node's library may use.
    pub workspace: Address,
    pub workspace_bytes: u64,
}

telewarp_protocol::messages! {
    0x0900 => Matmul,
}

/// Reads the types of A and B, of C and D, and of alpha and beta, if they go together.
pub fn types(numbers: [u32; 3]) -> Result<[Type; 3], Refusal> {
    let known = TYPES.iter().find(|row| row.map(|it| it as u32) == numbers);
    known.copied().ok_or_else(|| {
        let [input, output, scale] = numbers;
        Refusal::Unsupported(format!(
            "with inputs of type {input}, an output of type {output} and a scale of type {scale}"
        ))
    })
}

/// Whether the node's library has epilogues for this type of alpha and beta.
pub fn has_epilogues(scale: Type) -> bool {
    matches!(scale, Type::F16 | Type::F32)
}

impl Problem {
    /// The rows and columns of each matrix as it is stored.
    pub fn shapes(&self) -> [[u64; 2]; 4] {
        let [m, n, k] = self.sizes;
        let a = if self.transposed[0] { [k, m] } else { [m, k] };
        let b = if self.transposed[1] { [n, k] } else { [k, n] };
        [a, b, [m, n], [m, n]]
    }
}

impl Matmul {
    /// Checks the message, and gives the start and size of all the device memory that it uses.
    pub fn check(&self) -> Result<Vec<(Address, u64)>, Refusal> {
        let problem = &self.problem;
        let [input, output, scale] = types(problem.types)?;
        let [rows, columns, _] = problem.sizes;
        let bias = problem.bias_type.map(|number| {
            let mut allowed = [output, Type::F32].into_iter();
            (allowed.find(|&it| it as u32 == number)).ok_or(Refusal::Malformed)
        });
        let bias = bias.transpose()?;
        let has_epilogue = bias.is_some() || problem.activation != Activation::None;
        if [rows, columns, problem.batches].contains(&0)
            || (problem.sizes.iter().chain([&problem.batches])).any(|&size| size > MAX_SIZE)
            || (problem.leading.iter().chain(&problem.strides)).any(|&it| it > i64::MAX as u64)
            || (has_epilogue && !has_epilogues(scale))
            || matches!(self.beta, Factor::PerRow(_))
        {
            return Err(Refusal::Malformed);
        }

        // Each with the index of its argument in cublasLtMatmul, and its size in elements.
        let mut operands = Vec::new();
        let matrices = [(2, input), (4, input), (7, output), (9, output)];
        for (which, (index, element)) in matrices.into_iter().enumerate() {
            let [rows, columns] = problem.shapes()[which].map(u128::from);
            let leading = u128::from(problem.leading[which]);
            if leading < rows.max(1) {
                return Err(Refusal::invalid(index, "has too small a leading dimension"));
            }
            let last_batch = u128::from(problem.batches - 1) * u128::from(problem.strides[which]);
            if rows * columns > 0 {
                let elements = last_batch + (columns - 1) * leading + rows;
                operands.push((index, self.matrices[which], elements, element));
            }
        }
        for (index, factor) in [(1, self.alpha), (6, self.beta)] {
            match factor {
                Factor::Value(_) => {}
                Factor::At(at) => operands.push((index, at, 1, scale)),
                Factor::PerRow(at) if matches!(scale, Type::F32 | Type::I32) => {
                    operands.push((index, at, rows.into(), scale));
                }
                Factor::PerRow(_) => {
                    let case = format!("with a vector of alphas of type {}", scale as u32);
                    return Err(Refusal::Unsupported(case));
                }
            }
        }
        operands.extend(bias.map(|element| (0, self.bias, rows.into(), element)));
        if self.workspace_bytes > 0 {
            operands.push((12, self.workspace, self.workspace_bytes.into(), Type::I8));
        }
        let extent = |(index, start, elements, element): (usize, Address, u128, Type)| {
            let bytes = u64::try_from(elements * u128::from(element.bytes())).ok();
            let fits = |&bytes: &u64| start.0 != 0 && start.0.checked_add(bytes).is_some();
            let outside = || Refusal::invalid(index, "is null, or reaches past the last address");
            Ok((start, bytes.filter(fits).ok_or_else(outside)?))
        };
        operands.into_iter().map(extent).collect()
    }
}

#[cfg(test)]
mod tests {
    use telewarp_protocol::frame;

    use super::*;

    fn sample() -> Matmul {
        Matmul {
            problem: Problem {
                types: [Type::F16 as u32, Type::F32 as u32, Type::F32 as u32],
                sizes: [3, 5, 7],
                batches: 2,
                transposed: [true, false],
                leading: [8, 9, 3, 4],
                strides: [0, 50, 15, 20],
                bias_type: Some(Type::F32 as u32),
                activation: Activation::Gelu,
            },
            matrices: [0x1000, 0x2000, 0x3000, 0x4000].map(Address),
            alpha: Factor::Value(1f32.to_bits().into()),
            beta: Factor::At(Address(0x5000)),
            bias: Address(0x6000),
            workspace: Address(0x7000),
            workspace_bytes: 256,
        }
    }

    #[test]
    fn extents_end_at_the_last_element() {
        let sizes = sample().check().unwrap().into_iter().map(|it| it.1);
        assert_eq!(Vec::from_iter(sizes), [46, 186, 120, 156, 4, 12, 256]);
    }

    #[test]
    fn the_bytes_on_the_wire_stay_the_same() {
        let bytes = frame::to_bytes(&sample());
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, include_str!("lt.golden").replace('\n', ""));
    }

    #[test]
    fn no_damaged_message_gives_an_extent_that_wraps() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(9), 0);
        for _ in 0..5000 {
            let mut bytes = frame::to_bytes(&sample());
            for _ in 0..3 {
                let at = random.usize(frame::HEADER_BYTES..bytes.len());
                bytes[at] = random.choice([0, 1, 0x7f, 0xff]).unwrap();
            }
            let extents = frame::from_bytes::<Matmul>(&bytes).map(|it| it.check());
            for (start, bytes) in extents.into_iter().flatten().flatten() {
                assert!(bytes > 0 && start.0.checked_add(bytes).is_some());
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}
