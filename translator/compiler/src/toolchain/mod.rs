//! Turns LLVM IR into code objects with the system's clang and lld.
//!
//! Each runs in a child process with caps on time and memory, so nothing of ours links LLVM, and a
//! crash or a runaway there costs one kernel.

mod child;
mod find;
#[cfg(test)]
mod tests;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use crate::Target;

/// The oldest major version of LLVM that reads our IR.
pub const OLDEST_LLVM: u32 = 19;

const COMPILE_FLAGS: [&str; 14] = [
    "--no-default-config",
    "--target=amdgcn-amd-amdhsa",
    "-mcode-object-version=5",
    "-mwavefrontsize64",
    "-nogpulib",
    "-O3",
    // LLVM may peel off a loop's last iteration, which is not the same one for all lanes. They
    // would run its barriers and warp instructions with the wrong partners.
    "-mllvm",
    "-unroll-peel-max-count=0",
    // Release builds of clang trust their input, and may then compile invalid IR to anything.
    "-fverify-intermediate-code",
    // One process, so that the caps and the death signal reach the one that does the work.
    "-fintegrated-cc1",
    "-fno-crash-diagnostics",
    "-fno-color-diagnostics",
    "-w",
    "-c",
];

/// One thread, because each reserves address space, which is what the cap on memory counts.
const LINK_FLAGS: [&str; 3] = ["-shared", "--no-undefined", "--threads=1"];

/// What LLVM, C++, and the dynamic loader say when an allocation fails.
const OUT_OF_MEMORY: [&str; 4] = [
    "out of memory",
    "bad_alloc",
    "Cannot allocate memory",
    "failed to map segment",
];
const CRASH: [&str; 3] = [
    "PLEASE submit a bug report",
    "Stack dump:",
    "error in backend",
];

/// Why LLVM could not be found, or gave no code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No installation will do.
    #[error(
        "found no LLVM {OLDEST_LLVM} or newer with the AMDGPU target and lld{}: install ROCm, or \
         clang and lld (`apt install clang-{OLDEST_LLVM} lld-{OLDEST_LLVM}`), or set TELEWARP_LLVM \
         to the folder that holds bin/clang",
        refusals.iter().map(|why| format!(" ({why})")).collect::<String>()
    )]
    NotFound {
        /// What is wrong with each that was found.
        refusals: Vec<String>,
    },
    /// The installation that the user chose will not do.
    #[error(
        "TELEWARP_LLVM is {}, but {why}: it must name a folder with bin/clang and bin/ld.lld of \
         LLVM {OLDEST_LLVM} or newer",
        prefix.display()
    )]
    Unusable {
        /// The value of `TELEWARP_LLVM`.
        prefix: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// This LLVM is older than the GPU.
    #[error("{version} does not know {target}: install a newer LLVM, or the ROCm for that GPU")]
    UnknownTarget {
        /// [`Toolchain::version`].
        version: String,
        /// The GPU.
        target: Target,
    },
    /// A tool was stopped at [`Limits::time`].
    #[error("compiling the kernel took longer than the limit of {0:?}")]
    TimeLimit(Duration),
    /// A tool needed more than [`Limits::memory_bytes`].
    #[error("compiling the kernel took more memory than the limit of {} MiB", .0 >> 20)]
    MemoryLimit(u64),
    /// The kernel needs more stack, LDS or registers than the GPU has.
    #[error("the kernel does not fit the GPU: {0}")]
    GpuLimit(String),
    /// A tool crashed.
    #[error("LLVM crashed ({status}); another version may not, see TELEWARP_LLVM: {message}")]
    Crashed {
        /// How it ended.
        status: ExitStatus,
        /// The start of what it said.
        message: String,
    },
    /// A tool found fault with its input.
    #[error("LLVM rejected the translated code, please report it with the PTX: {0}")]
    Rejected(String),
    /// A tool could not be started, or its files could not be written.
    #[error("cannot run LLVM: {action}: {cause}")]
    Io {
        /// What was tried.
        action: String,
        /// Why it failed.
        cause: io::Error,
    },
}

/// What one run of one tool may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Time by the clock.
    pub time: Duration,
    /// Address space.
    pub memory_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            time: Duration::from_secs(600),
            memory_bytes: 8 << 30,
        }
    }
}

/// An installation of clang and lld.
#[derive(Clone, Debug)]
pub struct Toolchain {
    clang: PathBuf,
    linker: PathBuf,
    version: String,
    limits: Limits,
}

impl Toolchain {
    /// Takes the prefix in `TELEWARP_LLVM` if that is set. Otherwise takes the first LLVM that will
    /// do from ROCm (`ROCM_PATH`, `/opt/rocm`), the prefixes in `hints`, `PATH` and
    /// `/usr/lib/llvm-*`.
    pub fn find(hints: &[PathBuf]) -> Result<Self, Error> {
        find::find(hints, |name| std::env::var_os(name))
    }

    /// The same tools under other limits.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// clang's own line on its vendor, version and revision.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Where clang is.
    pub fn clang(&self) -> &Path {
        &self.clang
    }

    /// Optimises a module of LLVM IR, and links it to a code object.
    pub fn compile(&self, llvm_ir: &str, target: Target) -> Result<Vec<u8>, Error> {
        self.link(&[self.compile_object(llvm_ir, target)?])
    }

    /// Optimises a module of LLVM IR, to an object for [`link`](Self::link).
    pub fn compile_object(&self, llvm_ir: &str, target: Target) -> Result<Vec<u8>, Error> {
        const INPUT: &str = "kernel.ll";
        let mut clang = Command::new(&self.clang);
        clang
            .args(COMPILE_FLAGS)
            .arg(format!("-mcpu={target}"))
            .arg(INPUT);
        match self.run(clang, &[(INPUT, llvm_ir.as_bytes())]) {
            Err(Error::Rejected(message)) if message.contains("invalid target ID") => {
                Err(Error::UnknownTarget {
                    version: self.version.clone(),
                    target,
                })
            }
            result => result,
        }
    }

    /// Links objects for one target, whose kernels have distinct names, to one code object.
    pub fn link(&self, objects: &[Vec<u8>]) -> Result<Vec<u8>, Error> {
        // A library's worth of names could overflow a command line.
        const LIST: &str = "objects";
        let names: Vec<_> = (0..objects.len())
            .map(|index| format!("{index}.o"))
            .collect();
        let list = names.join("\n");
        let files = names
            .iter()
            .map(String::as_str)
            .zip(objects.iter().map(Vec::as_slice));
        let mut linker = Command::new(&self.linker);
        linker.args(LINK_FLAGS).arg(format!("@{LIST}"));
        self.run(
            linker,
            &files.chain([(LIST, list.as_bytes())]).collect::<Vec<_>>(),
        )
    }

    /// Runs a tool in a private folder that holds `inputs`, and returns the file that it makes.
    /// Every name is relative, so the folder's own leaves no trace in the result.
    fn run(&self, mut tool: Command, inputs: &[(&str, &[u8])]) -> Result<Vec<u8>, Error> {
        const OUTPUT: &str = "output";
        let failed = |action: String| move |cause| Error::Io { action, cause };
        let temporary = std::env::temp_dir();
        let writing = || {
            failed(format!(
                "using the temporary folder {}",
                temporary.display()
            ))
        };
        let folder = tempfile::Builder::new()
            .prefix("telewarp-llvm-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&temporary)
            .map_err(writing())?;
        for (name, contents) in inputs {
            fs::write(folder.path().join(name), contents).map_err(writing())?;
        }
        tool.args(["-o", OUTPUT]).current_dir(&folder);
        let starting = failed(format!("starting {}", tool.get_program().display()));
        match child::run(tool, self.limits).map_err(starting)? {
            None => Err(Error::TimeLimit(self.limits.time)),
            Some(end) if end.status.success() => {
                fs::read(folder.path().join(OUTPUT)).map_err(writing())
            }
            Some(end) => Err(self.diagnose(&end)),
        }
    }

    fn diagnose(&self, end: &child::Finished) -> Error {
        const SHOWN_LINES: usize = 4;
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| end.output.contains(phrase));
        let lines: Vec<_> = end.output.lines().take(SHOWN_LINES).collect();
        let message = lines.join("\n");
        if says(&OUT_OF_MEMORY) {
            Error::MemoryLimit(self.limits.memory_bytes)
        } else if let Some(line) = end
            .output
            .lines()
            .find(|line| line.contains("exceeds limit"))
        {
            Error::GpuLimit(line.trim_start_matches("error: ").to_owned())
        } else if !says(&["Broken module"]) && (end.status.signal().is_some() || says(&CRASH)) {
            Error::Crashed {
                status: end.status,
                message,
            }
        } else {
            Error::Rejected(message)
        }
    }
}
