//! The functions and cases that hipBLAS lacks, each as calls of routines that it has.

use telewarp_blas::Type::{self, BF16, C32, F16, F32};
use telewarp_blas::{Diagonal, Fill, Operation, Parameter, Place, Refusal, Routine, Side};

use self::Variant::*;
use super::call::{Request, pointer};
use super::{Blas, Mode};
use crate::host::Pointer;

type Result<T> = std::result::Result<T, Refusal>;

/// `CUBLAS_GEMM_DEFAULT`.
const ANY_ALGORITHM: i64 = -1;

/// How a function is served.
pub enum Variant {
    /// By a routine that gives the same result in another way.
    Alias(&'static str),
    /// By `GemmEx`, with scalars of this type.
    Mixed(Type),
    /// By the routine of the operands' precision: single, double, complex or double complex. A
    /// letter for each parameter says what it is: `T` is that type, `R` its real part, `E` either,
    /// and `.` is passed on.
    ByType(&'static str, &'static str),
    /// By `Nrm2Ex`, which in hipBLAS computes in a real type.
    Norm,
    /// A batch of matrix-vector products with these input and output types, by `GemmBatchedEx`.
    Vectors(Type, Type),
    /// The same with strides.
    StridedVectors(Type, Type),
    /// By a batch for each group, of this routine.
    Grouped(&'static str),
    /// By the `getrsBatched` of its name, or without pivots by this `trsmBatched`.
    Solve(&'static str),
    /// By the `gelsBatched` of its name, which in hipBLAS must be given room for each outcome.
    Fit,
}

/// Each by its name, less `cublas` and `_64`.
pub const VARIANTS: &[(&str, Variant)] = &[
    ("Cgemm3m", Alias("Cgemm")),
    ("Zgemm3m", Alias("Zgemm")),
    ("Cgemm3mBatched", Alias("CgemmBatched")),
    ("Cgemm3mStridedBatched", Alias("CgemmStridedBatched")),
    ("SgemmEx", Mixed(F32)),
    ("CgemmEx", Mixed(C32)),
    ("Cgemm3mEx", Mixed(C32)),
    ("CopyEx", ByType("..T..T.", "Scopy Dcopy Ccopy Zcopy")),
    ("SwapEx", ByType("..T..T.", "Sswap Dswap Cswap Zswap")),
    ("IamaxEx", ByType("..T..", "Isamax Idamax Icamax Izamax")),
    ("IaminEx", ByType("..T..", "Isamin Idamin Icamin Izamin")),
    ("AsumEx", ByType("..T..RE", "Sasum Dasum Scasum Dzasum")),
    ("RotgEx", ByType("..T..TT", "Srotg Drotg")),
    ("RotmEx", ByType("..T..T..TT", "Srotm Drotm")),
    ("RotmgEx", ByType(".T.T.T.T.TT", "Srotmg Drotmg")),
    ("CsyrkEx", ByType("......T...T.", "- - Csyrk")),
    ("Csyrk3mEx", ByType("......T...T.", "- - Csyrk")),
    ("CherkEx", ByType("......T...T.", "- - Cherk")),
    ("Cherk3mEx", ByType("......T...T.", "- - Cherk")),
    ("Nrm2Ex", Norm),
    ("HSHgemvBatched", Vectors(F16, F16)),
    ("HSSgemvBatched", Vectors(F16, F32)),
    ("TSTgemvBatched", Vectors(BF16, BF16)),
    ("TSSgemvBatched", Vectors(BF16, F32)),
    ("HSHgemvStridedBatched", StridedVectors(F16, F16)),
    ("HSSgemvStridedBatched", StridedVectors(F16, F32)),
    ("TSTgemvStridedBatched", StridedVectors(BF16, BF16)),
    ("TSSgemvStridedBatched", StridedVectors(BF16, F32)),
    ("SgemmGroupedBatched", Grouped("SgemmBatched")),
    ("DgemmGroupedBatched", Grouped("DgemmBatched")),
    ("GemmGroupedBatchedEx", Grouped("GemmBatchedEx")),
    ("SgetrsBatched", Solve("StrsmBatched")),
    ("DgetrsBatched", Solve("DtrsmBatched")),
    ("CgetrsBatched", Solve("CtrsmBatched")),
    ("ZgetrsBatched", Solve("ZtrsmBatched")),
    ("SgelsBatched", Fit),
    ("DgelsBatched", Fit),
    ("CgelsBatched", Fit),
    ("ZgelsBatched", Fit),
];

/// The arguments after the handle, as C passed them.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub word: &'a dyn Fn(usize) -> i64,
    pub is_wide: bool,
}

impl Words<'_> {
    fn first<const N: usize>(self) -> [i64; N] {
        std::array::from_fn(self.word)
    }

    /// The value of a word that holds a size or an increment.
    fn size(self, word: i64) -> i64 {
        if self.is_wide { word } else { int(word) }
    }

    fn request(self, name: &str, words: impl IntoIterator<Item = i64>) -> Request {
        Request::new(routine(name), self.is_wide, words)
    }
}

fn routine(name: &str) -> &'static Routine {
    Routine::named(name).expect("variants name routines of the catalogue")
}

fn int(word: i64) -> i64 {
    i64::from(word as i32)
}

fn data_type(word: i64) -> Result<Type> {
    let unknown = || Refusal::Unsupported(format!("with type {}", int(word)));
    Type::from_number(int(word)).ok_or_else(unknown)
}

fn unsupported<T>(case: &str) -> Result<T> {
    Err(Refusal::Unsupported(case.into()))
}

impl Variant {
    /// The calls that do what the function does.
    pub(super) fn requests(&self, own: &str, words: Words, blas: &Blas) -> Result<Vec<Request>> {
        Ok(vec![match *self {
            Alias(name) => words.request(name, (0..).map(words.word)),
            Mixed(scalars) => {
                let given = words.first::<16>();
                let [.., output, _] = given;
                if data_type(output)?.is_complex() != scalars.is_complex() {
                    return unsupported("with that type of output");
                }
                words.request(
                    "GemmEx",
                    given.into_iter().chain([F32 as i64, ANY_ALGORITHM]),
                )
            }
            ByType(letters, names) => by_type(words, letters, names)?,
            Norm => {
                let mut given = words.first::<7>();
                let [.., execution] = &mut given;
                *execution = data_type(*execution)?.real() as i64;
                words.request(own, given)
            }
            Vectors(input, output) => vectors(words, [input, output], false)?,
            StridedVectors(input, output) => vectors(words, [input, output], true)?,
            Grouped(_) if blas.mode(Mode::Pointer) != 0 => {
                return unsupported("in device pointer mode");
            }
            Grouped(name) => return grouped(words, routine(name)),
            Solve(triangular) => return Ok(solve(words, own, routine(triangular))),
            Fit => {
                let mut given = words.first::<11>();
                let [.., outcomes, batch] = &mut given;
                if *outcomes == 0 && int(*batch) > 0 {
                    let sink = blas.sink(int(*batch) as u64 * Type::I32.bytes());
                    *outcomes = sink
                        .or_else(|_| unsupported("without devInfoArray on a full device"))?
                        .0 as i64;
                }
                words.request(own, given)
            }
        }])
    }
}

fn by_type(words: Words, letters: &str, names: &str) -> Result<Request> {
    let given = || letters.chars().zip((0..).map(words.word));
    let types = given().filter(|&(letter, _)| letter != '.');
    let types = types.map(|(letter, word)| Ok((letter, data_type(word)?)));
    let types = types.collect::<Result<Vec<_>>>()?;
    let precision = types[0].1;
    let agrees = |&(letter, named): &(char, Type)| match letter {
        'T' => named == precision,
        'R' => named == precision.real(),
        _ => named.real() == precision.real(),
    };
    let mut routines = names.split(' ').filter_map(Routine::named);
    let found = routines.find(|routine| routine.precision == Some(precision));
    let Some(routine) = found.filter(|_| types.iter().all(agrees)) else {
        let types: Vec<_> = types.iter().map(|named| named.1).collect();
        return unsupported(&format!("with the types {types:?}"));
    };
    let rest = given().filter(|&(letter, _)| letter == '.');
    Ok(Request::new(
        routine,
        words.is_wide,
        rest.map(|(_, word)| word),
    ))
}

fn solve(words: Words, name: &str, triangular: &'static Routine) -> Vec<Request> {
    // The first half of each is the real number.
    static ONE_32: [f32; 2] = [1.0, 0.0];
    static ONE_64: [f64; 2] = [1.0, 0.0];
    let mut given = words.first::<10>();
    let [trans, n, columns, a, lda, pivots, b, ldb, _, batch] = given;
    if pivots != 0 {
        return vec![words.request(name, given)];
    }
    let one = match triangular.precision.map(Type::real) {
        Some(F32) => Pointer::to(&ONE_32),
        _ => Pointer::to(&ONE_64),
    };
    let step = |(fill, diagonal): (Fill, Diagonal)| {
        let kind = [Side::Left as i64, fill as i64, trans, diagonal as i64];
        let rest = [n, columns, one.address().0 as i64, a, lda, b, ldb, batch];
        Request::new(triangular, false, kind.into_iter().chain(rest)).with_host_scalars()
    };
    let mut factors = [
        (Fill::Lower, Diagonal::Unit),
        (Fill::Upper, Diagonal::NonUnit),
    ];
    if int(trans) != Operation::None as i64 {
        factors.reverse();
    }
    // With an empty batch, the routine itself checks the arguments and sets `info`.
    let [.., checked_batch] = &mut given;
    *checked_batch = int(batch).min(0);
    [words.request(name, given)]
        .into_iter()
        .chain(factors.map(step))
        .collect()
}

/// `y = op(A) x` as `yᵀ = xᵀ op(A)ᵀ`: a vector is then a row, whose leading dimension is its increment.
fn vectors(words: Words, [input, output]: [Type; 2], is_strided: bool) -> Result<Request> {
    let operand_words = 2 + usize::from(is_strided);
    // A pointer, its type, its step, and perhaps its stride.
    let operand = |start: usize, element: Type| {
        let mut operand: Vec<_> = (start..start + operand_words).map(words.word).collect();
        operand.insert(1, element as i64);
        operand
    };
    let [trans, m, n, alpha] = words.first();
    let [a_at, x_at, beta_at] = [0, 1, 2].map(|operands| 4 + operands * operand_words);
    let (y_at, batch_at) = (beta_at + 1, beta_at + 1 + operand_words);
    if [x_at, y_at]
        .iter()
        .any(|at| words.size((words.word)(at + 1)) < 0)
    {
        return unsupported("with a negative increment");
    }
    let (m, n) = (words.size(m), words.size(n));
    // Without terms `gemv` leaves `y` alone, where `gemm` would scale it.
    let (m, n) = if m.min(n) == 0 { (0, 0) } else { (m, n) };
    let (flipped, outputs, terms) = match Operation::from_number(int(trans)) {
        Some(Operation::None) => (Operation::Transpose, m, n),
        Some(_) => (Operation::None, n, m),
        None => return Err(Refusal::invalid(0, "is no operation")),
    };
    let all = [
        vec![
            Operation::None as i64,
            flipped as i64,
            1,
            outputs,
            terms,
            alpha,
        ],
        operand(x_at, input),
        operand(a_at, input),
        vec![(words.word)(beta_at)],
        operand(y_at, output),
        vec![(words.word)(batch_at), F32 as i64, ANY_ALGORITHM],
    ];
    let name = if is_strided {
        "GemmStridedBatchedEx"
    } else {
        "GemmBatchedEx"
    };
    Ok(words.request(name, all.concat()))
}

/// The parameters are the batched routine's, but integers and scalars are host arrays with an entry
/// for each group, the number of groups comes before their sizes, and there is no algorithm.
fn grouped(words: Words, routine: &'static Routine) -> Result<Vec<Request>> {
    let parameters = &routine.parameters;
    let count_at = parameters
        .iter()
        .position(|p| matches!(p, Parameter::Batch));
    let count_at = count_at.expect("the routine is batched");
    let count = words.size((words.word)(count_at));
    if count < 0 {
        return Err(Refusal::invalid(count_at, "is negative"));
    }
    let scalar = match routine.precision {
        Some(precision) => precision,
        None if data_type((words.word)(count_at - 2))?.is_complex() => {
            return unsupported("with complex types");
        }
        None => {
            let compute = Type::of_compute(int((words.word)(count_at + 2)));
            compute.map_or_else(|| unsupported("with that compute type"), Ok)?
        }
    };
    let (mut requests, mut problems) = (Vec::new(), 0i64);
    for group in 0..count {
        let argument = |(index, parameter): (usize, &Parameter)| {
            let at = index + usize::from(index >= count_at);
            let word = || (words.word)(at);
            let entry = |bytes: i64, index: i64| match word() {
                0 => Err(Refusal::invalid(at, "is null")),
                array => Ok(array.wrapping_add(bytes.wrapping_mul(index))),
            };
            Ok(match parameter {
                Parameter::Algorithm => ANY_ALGORITHM,
                Parameter::DataType | Parameter::Compute => word(),
                Parameter::Operand(it) if it.place == Place::Scalar => {
                    entry(scalar.bytes() as i64, group)?
                }
                Parameter::Operand(_) => entry(size_of::<u64>() as i64, problems)?,
                integer if integer.is_64_bits(words.is_wide) => {
                    pointer(entry(8, group)?).load(8) as i64
                }
                _ => int(pointer(entry(4, group)?).load(4) as i64),
            })
        };
        let arguments = parameters.iter().enumerate().map(argument);
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        problems = problems.saturating_add(arguments[count_at]);
        requests.push(Request::new(routine, words.is_wide, arguments));
    }
    Ok(requests)
}
