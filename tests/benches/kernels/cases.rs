//! How each kernel of `kernels.cu` is launched, on what, and what the host says it must give.

use fastrand::Rng;
use half::f16;

/// The block size that the kernels are bounded to.
const THREADS: usize = 256;
/// Elements in a one-dimensional problem.
const LENGTH: usize = 1 << 16;
/// Blocks of a kernel that strides over its input.
const STRIDING_BLOCKS: usize = 8;
/// The side of a square matrix.
const SIDE: usize = 256;
/// The shape of a batch that is normalised row by row.
const ROWS: usize = 16;
const COLUMNS: usize = 4096;

/// One launch.
pub struct Case {
    pub kernel: &'static str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Vec<Argument>,
}

/// A kernel's parameter. Results are written to buffers that start as zeros.
pub enum Argument {
    Word(u32),
    Input(Vec<u8>),
    /// A result that must be exactly this.
    Integers(Vec<u32>),
    /// A result that must be this, but for rounding.
    Floats(Vec<f64>),
}

use Argument::{Floats, Input, Integers, Word};

/// Every case, on the same inputs each time.
pub fn all() -> Vec<Case> {
    let cases = [
        saxpy,
        add_relu,
        reduce,
        scan,
        stencil,
        histogram,
        softmax,
        layer_norm,
        transpose,
        tiled_product,
        blocked_product,
        tensor_product,
        quantised_product,
        sparse_product,
        collatz,
        bitonic_sort,
        n_body,
    ];
    cases.map(|case| case(&mut Rng::with_seed(1))).into()
}

fn plane(
    kernel: &'static str,
    [width, height]: [usize; 2],
    [x, y]: [u32; 2],
    arguments: Vec<Argument>,
) -> Case {
    Case {
        kernel,
        grid: [width as u32, height as u32, 1],
        block: [x, y, 1],
        arguments,
    }
}

fn line(kernel: &'static str, blocks: usize, arguments: Vec<Argument>) -> Case {
    plane(kernel, [blocks, 1], [THREADS as u32, 1], arguments)
}

/// Numbers from -1 to 1 that every floating-point format holds exactly.
fn numbers(rng: &mut Rng, count: usize) -> Vec<f64> {
    let number = |_| f64::from(rng.i16(-256..=256)) / 256.0;
    (0..count).map(number).collect()
}

fn buffer<T: Copy, const N: usize>(values: &[T], bytes: fn(T) -> [u8; N]) -> Argument {
    Input(values.iter().copied().flat_map(bytes).collect())
}

fn singles(values: &[f64]) -> Argument {
    buffer(values, |value| (value as f32).to_le_bytes())
}

fn halves(values: &[f64]) -> Argument {
    buffer(values, |value| f16::from_f64(value).to_le_bytes())
}

fn words(values: &[u32]) -> Argument {
    buffer(values, u32::to_le_bytes)
}

fn size(count: usize) -> Argument {
    Word(count as u32)
}

fn floats(count: usize, element: impl Fn(usize) -> f64) -> Argument {
    Floats((0..count).map(element).collect())
}

fn saxpy(rng: &mut Rng) -> Case {
    let (x, y, a) = (numbers(rng, LENGTH), numbers(rng, LENGTH), 1.5f32);
    let out = floats(LENGTH, |i| f64::from(a) * x[i] + y[i]);
    let a = Word(a.to_bits());
    let arguments = vec![singles(&x), singles(&y), out, a, size(LENGTH)];
    line("saxpy", LENGTH / THREADS, arguments)
}

fn add_relu(rng: &mut Rng) -> Case {
    let (x, y) = (numbers(rng, LENGTH), numbers(rng, LENGTH));
    let out = floats(LENGTH, |i| (x[i] + y[i]).max(0.0));
    let arguments = vec![singles(&x), singles(&y), out, size(LENGTH / 4)];
    line("add_relu", STRIDING_BLOCKS, arguments)
}

fn reduce(rng: &mut Rng) -> Case {
    let x = numbers(rng, LENGTH);
    let arguments = vec![singles(&x), Floats(vec![x.iter().sum()]), size(LENGTH)];
    line("reduce", STRIDING_BLOCKS, arguments)
}

fn scan(rng: &mut Rng) -> Case {
    let x: Vec<_> = (0..LENGTH).map(|_| rng.u32(..1000)).collect();
    let sums = (0..LENGTH).map(|i| x[i - i % THREADS..=i].iter().sum());
    let arguments = vec![words(&x), Integers(sums.collect())];
    line("scan", LENGTH / THREADS, arguments)
}

fn stencil(rng: &mut Rng) -> Case {
    let x = numbers(rng, SIDE * SIDE);
    let inside = |i| (1..SIDE - 1).contains(&i);
    let out = floats(x.len(), |i| match inside(i / SIDE) && inside(i % SIDE) {
        true => x[i] / 2.0 + (x[i - 1] + x[i + 1] + x[i - SIDE] + x[i + SIDE]) / 8.0,
        false => 0.0,
    });
    let arguments = vec![singles(&x), out, size(SIDE), size(SIDE)];
    plane("stencil", [SIDE / 32, SIDE / 8], [32, 8], arguments)
}

fn histogram(rng: &mut Rng) -> Case {
    let bytes: Vec<_> = (0..LENGTH).map(|_| rng.u8(..)).collect();
    let mut bins = vec![0; 256];
    bytes.iter().for_each(|&byte| bins[usize::from(byte)] += 1);
    let arguments = vec![Input(bytes), Integers(bins), size(LENGTH)];
    line("histogram", STRIDING_BLOCKS, arguments)
}

fn row_means(x: &[f64], term: fn(f64) -> f64) -> Vec<f64> {
    let mean = |row: &[f64]| row.iter().copied().map(term).sum::<f64>() / COLUMNS as f64;
    x.chunks(COLUMNS).map(mean).collect()
}

fn softmax(rng: &mut Rng) -> Case {
    let x = numbers(rng, ROWS * COLUMNS);
    let means = row_means(&x, f64::exp);
    let out = floats(x.len(), |i| {
        x[i].exp() / (means[i / COLUMNS] * COLUMNS as f64)
    });
    line("softmax", ROWS, vec![singles(&x), out, size(COLUMNS)])
}

fn layer_norm(rng: &mut Rng) -> Case {
    let (x, gain) = (numbers(rng, ROWS * COLUMNS), numbers(rng, COLUMNS));
    let (means, squares) = (row_means(&x, |x| x), row_means(&x, |x| x * x));
    let out = floats(x.len(), |i| {
        let (mean, square) = (means[i / COLUMNS], squares[i / COLUMNS]);
        (x[i] - mean) / (square - mean * mean + 1e-5).sqrt() * gain[i % COLUMNS]
    });
    let arguments = vec![singles(&x), singles(&gain), out, size(COLUMNS)];
    line("layer_norm", ROWS, arguments)
}

fn transpose(rng: &mut Rng) -> Case {
    let x = numbers(rng, SIDE * SIDE);
    let out = floats(x.len(), |i| x[i % SIDE * SIDE + i / SIDE]);
    let arguments = vec![singles(&x), out, size(SIDE)];
    plane("transpose", [SIDE / 32; 2], [32, 8], arguments)
}

/// The arguments of a product, whose second factor has these strides along k and across it.
fn product(rng: &mut Rng, encode: fn(&[f64]) -> Argument, strides: [usize; 2]) -> Vec<Argument> {
    let (a, b) = (numbers(rng, SIDE * SIDE), numbers(rng, SIDE * SIDE));
    let c = floats(a.len(), |i| {
        let term = |k| a[i - i % SIDE + k] * b[k * strides[0] + i % SIDE * strides[1]];
        (0..SIDE).map(term).sum()
    });
    vec![encode(&a), encode(&b), c, size(SIDE)]
}

fn tiled_product(rng: &mut Rng) -> Case {
    let arguments = product(rng, singles, [SIDE, 1]);
    plane("tiled_product", [SIDE / 16; 2], [16, 16], arguments)
}

fn blocked_product(rng: &mut Rng) -> Case {
    let arguments = product(rng, singles, [SIDE, 1]);
    plane("blocked_product", [SIDE / 128; 2], [256, 1], arguments)
}

fn tensor_product(rng: &mut Rng) -> Case {
    let arguments = product(rng, halves, [1, SIDE]);
    line("tensor_product", STRIDING_BLOCKS, arguments)
}

fn quantised_product(rng: &mut Rng) -> Case {
    const WORDS: usize = COLUMNS / 8;
    let weights: Vec<_> = (0..SIDE * WORDS).map(|_| rng.u32(..)).collect();
    let scales = numbers(rng, weights.len() / 4);
    let x: Vec<_> = (0..COLUMNS).map(|_| rng.i8(..)).collect();
    let out = floats(SIDE, |row| {
        let term = |column: usize| {
            let at = row * WORDS + column / 8;
            let shift = 8 * (column % 4) + 4 * (column / 4 % 2);
            scales[at / 4] * f64::from(weights[at] >> shift & 15) * f64::from(x[column])
        };
        (0..COLUMNS).map(term).sum()
    });
    let (weights, x) = (words(&weights), buffer(&x, i8::to_le_bytes));
    let arguments = vec![weights, halves(&scales), x, out, size(SIDE), size(WORDS)];
    line("quantised_product", STRIDING_BLOCKS, arguments)
}

fn sparse_product(rng: &mut Rng) -> Case {
    let (mut starts, mut columns) = (vec![0], Vec::new());
    for _ in 0..COLUMNS {
        let length = rng.usize(..48);
        columns.extend((0..length).map(|_| rng.u32(..COLUMNS as u32)));
        starts.push(columns.len() as u32);
    }
    let (values, x) = (numbers(rng, columns.len()), numbers(rng, COLUMNS));
    let out = floats(COLUMNS, |row| {
        let entries = starts[row] as usize..starts[row + 1] as usize;
        entries.map(|i| values[i] * x[columns[i] as usize]).sum()
    });
    let (starts, columns, values) = (words(&starts), words(&columns), singles(&values));
    let arguments = vec![starts, columns, values, singles(&x), out, size(COLUMNS)];
    line("sparse_product", COLUMNS / THREADS, arguments)
}

fn collatz(_: &mut Rng) -> Case {
    let next = |&n: &u64| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    let steps = |start| std::iter::successors(Some(start), next).count() as u32 - 1;
    let out = Integers((1..=COLUMNS as u64).map(steps).collect());
    line("collatz", COLUMNS / THREADS, vec![out, size(COLUMNS)])
}

fn bitonic_sort(rng: &mut Rng) -> Case {
    let mut keys: Vec<_> = (0..COLUMNS).map(|_| rng.u32(..)).collect();
    let unsorted = words(&keys);
    keys.chunks_mut(THREADS).for_each(<[u32]>::sort_unstable);
    let arguments = vec![unsorted, Integers(keys)];
    line("bitonic_sort", COLUMNS / THREADS, arguments)
}

fn n_body(rng: &mut Rng) -> Case {
    const BODIES: usize = 1024;
    let bodies = numbers(rng, 4 * BODIES);
    let pulls = floats(bodies.len(), |i| {
        let pull = |other: &[f64]| {
            let apart = |axis: usize| other[axis] - bodies[i - i % 4 + axis];
            let square = 0.25 + (0..3).map(|axis| apart(axis).powi(2)).sum::<f64>();
            apart(i % 4) * other[3] / (square * square.sqrt())
        };
        match i % 4 {
            3 => 0.0,
            _ => bodies.chunks(4).map(pull).sum(),
        }
    });
    let arguments = vec![singles(&bodies), pulls, size(BODIES)];
    line("n_body", BODIES / THREADS, arguments)
}
