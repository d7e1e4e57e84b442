//! `telewarp translate`: the kernels of a file, as one AMD code object.
//!
//! Modules are decompressed one at a time, and each one's kernels compile on all cores. Every
//! failure is reported, and the output is written only if there is none.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use anyhow::{Context, Result, bail, ensure};
use telewarp_ptx::{ImageError, Module, image, limits};
use telewarp_translator::{Lowering, Options, Target, Toolchain, lower};

use crate::terminal;

/// How many kernels an error lists.
const SUGGESTIONS: usize = 5;

/// Translate the kernels of a file to an AMD code object
#[derive(clap::Args)]
pub struct Args {
    /// PTX, a fatbin, a cubin, or a program, library or object built by nvcc
    file: PathBuf,
    /// The AMD GPU to translate for
    #[arg(long, default_value_t)]
    target: Target,
    /// Translate only this kernel, named as in the PTX (C++ names are mangled)
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Write one kernel's unoptimised LLVM IR instead of a code object
    #[arg(long)]
    emit_llvm: bool,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

/// Runs the command.
pub fn run(args: Args) -> Result<()> {
    let (file, output) = (args.file.display(), args.output.display());
    let contents = read(&args.file).with_context(|| format!("cannot read {file}"))?;
    ensure!(
        !is_same_file(&args.file, &args.output),
        "{output} is the input: name another file after -o"
    );
    let toolchain = if args.emit_llvm {
        None
    } else {
        Some(crate::install::Install::locate()?.toolchain()?)
    };
    let mut job = Job {
        args: &args,
        toolchain: toolchain.as_ref(),
        names: BTreeSet::new(),
        outputs: Vec::new(),
        failures: 0,
    };
    job.translate_file(&contents)
        .with_context(|| file.to_string())?;
    let result = match &toolchain {
        Some(toolchain) => toolchain.link(&job.outputs)?,
        None => job.outputs.concat(),
    };
    fs::write(&args.output, result).with_context(|| format!("cannot write {output}"))
}

/// Maps a file, since a library can have gigabytes of which few are read. Pipes are read whole.
fn read(path: &Path) -> Result<Box<dyn Deref<Target = [u8]>>> {
    let file = File::open(path)?;
    // SAFETY: the map is private and read-only. Like any linker, we rely on nobody's truncating or
    // rewriting an input while we run.
    if let Ok(map) = unsafe { memmap2::Mmap::map(&file) }
        && !map.is_empty()
    {
        return Ok(Box::new(map));
    }
    let (mut bytes, limit) = (Vec::new(), limits::MODULE_BYTES);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= limit,
        "a stream may have {limit} bytes at most"
    );
    Ok(Box::new(bytes))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

struct Job<'a> {
    args: &'a Args,
    /// None for `--emit-llvm`.
    toolchain: Option<&'a Toolchain>,
    /// Every kernel met so far.
    names: BTreeSet<String>,
    /// An object, or LLVM IR, for each kernel translated.
    outputs: Vec<Vec<u8>>,
    failures: usize,
}

impl Job<'_> {
    fn translate_file(&mut self, contents: &[u8]) -> Result<()> {
        let mut unread = Vec::new();
        for embedded in image::modules(contents)? {
            let place = match embedded.offset() {
                0 => String::new(),
                offset => format!("the module at byte {offset}: "),
            };
            match embedded.ptx().map(Module::read) {
                Ok(Ok(module)) => self.translate_module(&module, &place)?,
                Err(ImageError::NoPtx { is_empty: true, .. }) => {}
                Ok(Err(error)) => unread.push(format!("{place}{error}")),
                Err(error) => unread.push(error.to_string()),
            }
            if self
                .args
                .kernel
                .as_ref()
                .is_some_and(|name| self.names.contains(name))
            {
                // What the other modules hold, or lack, is then of no concern.
                unread.clear();
                break;
            }
        }
        unread.dedup();
        let found_none = self.outputs.is_empty() && self.failures == 0;
        if let Some(wanted) = &self.args.kernel
            && found_none
            && !self.names.is_empty()
        {
            unread.iter().for_each(|why| self.report(why));
            let closest = closest(wanted, &self.names);
            bail!("no kernel is named {wanted:?}; the closest are:{closest}");
        }
        if let Some(last) = unread.pop() {
            unread.iter().for_each(|why| self.report(why));
            bail!(last);
        }
        ensure!(!found_none, "it has no kernels");
        let (failed, all) = (self.failures, self.failures + self.outputs.len());
        ensure!(
            failed == 0,
            "{failed} of {all} kernels could not be translated"
        );
        Ok(())
    }

    fn translate_module(&mut self, module: &Module, place: &str) -> Result<()> {
        let wanted = self.args.kernel.as_ref();
        let mut chosen = Vec::new();
        for name in module.kernels().iter().map(|kernel| &kernel.name) {
            let is_new = self.names.insert(name.clone());
            if is_new && wanted.is_none_or(|wanted| wanted == name) {
                chosen.push(name.as_str());
            } else if wanted.is_none() {
                // A template is instantiated in every module that launches it.
                self.report(&format!("{place}skipping {name}: an earlier module has it"));
            }
        }
        ensure!(
            !self.args.emit_llvm || wanted.is_some() || self.names.len() <= 1,
            "--emit-llvm writes one kernel: choose it with --kernel, for example:{}",
            closest("", &self.names)
        );
        let outputs = in_parallel(&chosen, |name| {
            let output = self.translate_kernel(module, name);
            output.map_err(|error| self.report(&format!("{place}kernel {name}: {error}")))
        });
        self.failures += outputs.iter().filter(|output| output.is_err()).count();
        self.outputs.extend(outputs.into_iter().flatten());
        Ok(())
    }

    fn translate_kernel(&self, module: &Module, name: &str) -> Result<Vec<u8>> {
        let lowered = lower(module, name, &Options::new(self.args.target))?;
        let output = match self.toolchain {
            Some(toolchain) => toolchain.compile_object(&lowered.llvm_ir, self.args.target)?,
            None => lowered.llvm_ir.into_bytes(),
        };
        let lowering = match lowered.info.lowering {
            Lowering::Lockstep => "lockstep (no lane can wait for a masked one)".to_owned(),
            Lowering::Scheduled { reason } => format!("scheduled ({reason})"),
        };
        // A reader that has gone, as `head` does, is no reason to lose the code object.
        writeln!(io::stdout(), "{name}: {lowering}").ok();
        Ok(output)
    }

    fn report(&self, message: &str) {
        terminal::note(format_args!("{}: {message}", self.args.file.display()));
    }
}

/// The names nearest to `wanted`, a line each. A mangled name holds the plain one, so those lead.
fn closest(wanted: &str, names: &BTreeSet<String>) -> String {
    let mut ranked: Vec<_> = names.iter().collect();
    ranked.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(wanted, name)));
    ranked
        .iter()
        .take(SUGGESTIONS)
        .flat_map(|name| ["\n  ", name])
        .collect()
}

/// Maps `items` on all cores, and keeps their order.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claim = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            Some((index, work(items.get(index)?)))
        };
        std::iter::from_fn(claim).collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores.min(items.len()))
            .map(|_| scope.spawn(worker))
            .collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined
            .flat_map(|done| done.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
