//! Builds `kernels.cu` both ways, runs each case on the emulator, and checks both results.
//!
//! What was built stays in `target/tests/kernels`, for `llvm-objdump -d`.

use std::{fmt, fs, process::Command};

use telewarp_gfx942::{Access, AddressSpace, CodeObject, Device, Kernel, Launch, Mapping};
use telewarp_ptx::Module;
use telewarp_tests::paths::{kept, source, tool};
use telewarp_translator::{Options, Target, Toolchain, abi};

use crate::cases::{Argument, Case};

/// The most that translated over native wave instructions should be, as a geometric mean.
pub const MEAN_TARGET: f64 = 1.15;
/// The most that it should be for any kernel.
pub const WORST_TARGET: f64 = 2.0;

/// The error allowed in a floating-point result, as a share of the largest in its buffer.
const TOLERANCE: f64 = 1e-5;

const NVCC_FLAGS: &[&str] = &["-ptx", "-arch=sm_86", "-O3"];
const HIP_FLAGS: &[&str] = &[
    "--no-default-config",
    "-xhip",
    "--offload-arch=gfx942",
    "--offload-device-only",
    "--no-gpu-bundle-output",
    "-nogpuinc",
    "-nogpulib",
    "-O3",
    // Floating-point atomics by the hardware's instruction, as translated code has them.
    "-munsafe-fp-atomics",
];

/// What one build of a kernel took.
pub struct Cost {
    pub wave_instructions: u64,
    pub vector_registers: u32,
    pub scalar_registers: u32,
    pub scratch_bytes: u32,
}

/// One kernel, both ways.
pub struct Row {
    pub kernel: &'static str,
    pub translated: Cost,
    pub native: Cost,
}

impl Row {
    /// Translated over native wave instructions.
    pub fn ratio(&self) -> f64 {
        self.translated.wave_instructions as f64 / self.native.wave_instructions as f64
    }
}

/// Every kernel, both ways.
pub struct Table(pub Vec<Row>);

impl Table {
    /// Panics if anything does not build, faults, or gives a wrong result.
    pub fn measure(cases: &[Case]) -> Self {
        let module = Module::read(build("cuda13/bin/nvcc", NVCC_FLAGS, "kernels.ptx")).unwrap();
        let native = CodeObject::load(&build("llvm/bin/clang", HIP_FLAGS, "native.hsaco")).unwrap();
        let toolchain = Toolchain::find(&[tool("llvm")]).unwrap();
        let row = |case: &Case| Row {
            kernel: case.kernel,
            translated: translated(case, &module, &toolchain),
            native: run(case, "native", &native.kernel(case.kernel).unwrap(), |p| p),
        };
        Self(cases.iter().map(row).collect())
    }

    /// The geometric mean of the ratios.
    pub fn mean(&self) -> f64 {
        let logarithms = self.0.iter().map(|row| row.ratio().ln());
        (logarithms.sum::<f64>() / self.0.len() as f64).exp()
    }

    /// The kernel with the largest ratio.
    pub fn worst(&self) -> &Row {
        let by_ratio = |a: &&Row, b: &&Row| a.ratio().total_cmp(&b.ratio());
        self.0.iter().max_by(by_ratio).expect("there are kernels")
    }

    /// The kernels that need scratch memory only when translated.
    pub fn needless_scratch(&self) -> Vec<&'static str> {
        let needless =
            |row: &&Row| row.translated.scratch_bytes > 0 && row.native.scratch_bytes == 0;
        let rows = self.0.iter().filter(needless);
        rows.map(|row| row.kernel).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "gfx942 code on the emulator, translated / native HIP")?;
        let titles = ["wave instructions", "ratio", "VGPRs", "SGPRs", "scratch"];
        let mut line = |name: &str, [count, ratio, vector, scalar, scratch]: [String; 5]| {
            let rest = format!("{vector:>10}{scalar:>10}{scratch:>9}");
            writeln!(f, "{name:<18}{count:>20}{ratio:>7}{rest}")
        };
        line("kernel", titles.map(String::from))?;
        for row in &self.0 {
            let both = |part: fn(&Cost) -> u64| {
                format!("{} / {}", part(&row.translated), part(&row.native))
            };
            let cells = [
                both(|cost| cost.wave_instructions),
                format!("{:.3}", row.ratio()),
                both(|cost| cost.vector_registers.into()),
                both(|cost| cost.scalar_registers.into()),
                both(|cost| cost.scratch_bytes.into()),
            ];
            line(row.kernel, cells)?;
        }
        let (mean, worst) = (self.mean(), self.worst());
        writeln!(f, "geometric mean {mean:.3} (target {MEAN_TARGET})")?;
        let (ratio, kernel) = (worst.ratio(), worst.kernel);
        writeln!(f, "worst {ratio:.3}, {kernel} (target {WORST_TARGET})")?;
        let needless = self.needless_scratch();
        write!(f, "scratch where native needs none: {needless:?}")
    }
}

fn build(compiler: &str, flags: &[&str], name: &str) -> Vec<u8> {
    let (mut command, output) = (Command::new(tool(compiler)), kept("kernels").join(name));
    let file = source("tests/benches/kernels/kernels.cu");
    command.args(flags).arg(file).arg("-o").arg(&output);
    assert!(command.status().unwrap().success(), "{command:?} failed");
    fs::read(output).unwrap()
}

fn translated(case: &Case, module: &Module, toolchain: &Toolchain) -> Cost {
    let name = case.kernel;
    let options = Options::for_launch(Target::Gfx942, case.block, 0);
    let translation = telewarp_translator::translate(module, name, &options, toolchain)
        .unwrap_or_else(|error| panic!("{name}: {error}"));
    let file = kept("kernels").join(format!("{name}.hsaco"));
    fs::write(file, &translation.code_object).unwrap();
    let code = CodeObject::load(&translation.code_object).unwrap();
    let hidden = abi::Hidden {
        grid: case.grid,
        block: case.block,
        ..Default::default()
    };
    let kernel = code.kernel(&translation.info.symbol).unwrap();
    run(case, "translated", &kernel, |parameters| {
        abi::arguments(&parameters, &hidden)
    })
}

/// Device memory is aligned as `cudaMalloc`'s is.
#[derive(Clone, Copy)]
#[repr(align(256))]
struct Page([u8; 256]);

fn allocate(contents: &[u8]) -> Vec<Page> {
    let page = |bytes: &[u8]| Page(std::array::from_fn(|i| *bytes.get(i).unwrap_or(&0)));
    contents.chunks(size_of::<Page>()).map(page).collect()
}

/// Runs a case, with the argument buffer that `pack` makes of CUDA's parameter bytes.
fn run(case: &Case, side: &str, kernel: &Kernel, pack: impl Fn(Vec<u8>) -> Vec<u8>) -> Cost {
    let (mut parameters, mut buffers, mut mappings) = (Vec::new(), Vec::new(), Vec::new());
    for argument in &case.arguments {
        let (contents, access) = match argument {
            Argument::Word(word) => {
                parameters.extend(word.to_le_bytes());
                continue;
            }
            Argument::Input(bytes) => (bytes.clone(), Access::Read),
            Argument::Integers(words) => (vec![0; 4 * words.len()], Access::ReadWrite),
            Argument::Floats(numbers) => (vec![0; 4 * numbers.len()], Access::ReadWrite),
        };
        let mut pages = allocate(&contents);
        let (start, len) = (pages.as_mut_ptr() as u64, contents.len() as u64);
        parameters.resize(parameters.len().next_multiple_of(size_of_val(&start)), 0);
        parameters.extend(start.to_le_bytes());
        mappings.push(Mapping { start, len, access });
        buffers.push((argument, pages));
    }
    // SAFETY: `buffers` owns the ranges, and is not touched until the dispatch has ended.
    let memory = unsafe { AddressSpace::new(mappings) };
    let arguments = pack(parameters);
    let launch = Launch::new(case.grid, case.block, &arguments);
    let counts = Device::new(8).dispatch(kernel, &launch, &memory);
    let counts = counts.unwrap_or_else(|fault| panic!("{side}: {fault}"));
    for (argument, pages) in &buffers {
        let wrong = first_wrong(argument, pages);
        assert_eq!(wrong, None, "{side} {}: a wrong element", case.kernel);
    }
    Cost {
        wave_instructions: counts.wave_instructions,
        vector_registers: kernel.vgpr_count(),
        scalar_registers: kernel.sgpr_count(),
        scratch_bytes: kernel.scratch_size(),
    }
}

fn first_wrong(expected: &Argument, pages: &[Page]) -> Option<usize> {
    let words = pages.iter().flat_map(|page| page.0.as_chunks().0);
    let words = words.map(|&bytes| u32::from_le_bytes(bytes));
    match expected {
        Argument::Word(_) | Argument::Input(_) => None,
        Argument::Integers(right) => words.zip(right).position(|(word, &right)| word != right),
        Argument::Floats(right) => {
            let allowed = TOLERANCE * right.iter().fold(0.0, |most, x| x.abs().max(most));
            let close =
                |word, right: f64| (f64::from(f32::from_bits(word)) - right).abs() <= allowed;
            let mut pairs = words.zip(right);
            pairs.position(|(word, &right)| !close(word, right))
        }
    }
}
