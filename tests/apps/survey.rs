//! Takes a library's kernels through the stages, on all cores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{fs, thread};

use anyhow::Result;
use parking_lot::Mutex;
use telewarp_gfx942::CodeObject;
use telewarp_ptx::{ImageError, Module, image};
use telewarp_translator::{Lowering, Options, Target, lower, translate};

use crate::{Args, Stage, llvm::Llvm, tally::Tally};

/// The commonest launch: its rows are whole warps.
const BLOCK: [u32; 3] = [256, 1, 1];
/// So much IR makes up for the start of the process that verifies it.
const BATCH_BYTES: usize = 32 << 20;

/// A kernel that has been lowered.
struct Lowered {
    /// The index of its module.
    module: usize,
    name: String,
    /// Its module and name.
    label: String,
    llvm_ir: String,
}

struct Survey<'a> {
    library: &'a str,
    args: &'a Args,
    llvm: &'a Llvm,
    tally: Mutex<Tally>,
    /// The kernels that have drawn the lowest lots, whatever the order of the work.
    sample: Mutex<BTreeMap<u64, Lowered>>,
}

/// Runs the stages that `args` asks for on the modules in `file`.
pub fn run(library: &str, file: &[u8], args: &Args, llvm: &Llvm) -> Result<Tally> {
    let survey = Survey {
        library,
        args,
        llvm,
        tally: Mutex::default(),
        sample: Mutex::default(),
    };
    let modules = image::modules(file)?;
    on_all_cores(&modules, |number, embedded| {
        let text = match survey.timed("read", || embedded.ptx()) {
            Err(ImageError::NoPtx { is_empty: true, .. }) => return Ok(()),
            text => text?,
        };
        survey.module(number, &survey.timed("read", || Module::read(text))?)
    })?;
    let sample: Vec<_> = std::mem::take(&mut *survey.sample.lock())
        .into_values()
        .collect();
    on_all_cores(&sample, |_, kernel| {
        survey.compile(&Module::read(modules[kernel.module].ptx()?)?, kernel);
        Ok(())
    })?;
    Ok(survey.tally.into_inner())
}

impl Survey<'_> {
    fn timed<T>(&self, what: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        *self.tally.lock().times.entry(what).or_default() += start.elapsed();
        result
    }

    fn module(&self, number: usize, module: &Module) -> Result<()> {
        let (args, file) = (self.args, format!("{}-{number}.ptx", self.library));
        if let Some(folder) = &args.keep_ptx {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(&file), module.text())?;
        }
        let mut random = fastrand::Rng::with_seed(args.seed.rotate_left(32) ^ number as u64);
        let start = random.u32(..args.stride) as usize;
        let kernels = module.kernels().iter().map(|it| (&it.name, random.u64(..)));
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (name, lot) in kernels.skip(start).step_by(args.stride as usize) {
            if args.name.as_ref().is_some_and(|text| !name.contains(text)) {
                continue;
            }
            let label = format!("{file} {name}");
            if let Some(llvm_ir) = self.lower(module, name, &label) {
                bytes += llvm_ir.len();
                let kernel = Lowered {
                    module: number,
                    name: name.clone(),
                    label,
                    llvm_ir,
                };
                batch.push((lot, kernel));
            }
            if bytes >= BATCH_BYTES {
                self.finish(std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.finish(batch)
    }

    fn lower(&self, module: &Module, name: &str, label: &str) -> Option<String> {
        let mut options = Options::for_launch(Target::Gfx942, BLOCK, 0);
        let result = self.timed("lower", || lower(module, name, &options));
        options.whole_warp_rows = false;
        let any_shape = self.args.runs(Stage::AnyShape)
            && self
                .timed("lower again", || lower(module, name, &options))
                .is_ok_and(|lowered| lowered.info.lowering == Lowering::Lockstep);
        let mut tally = self.tally.lock();
        tally.taken += 1;
        tally.any_shape += usize::from(any_shape);
        let refused = |error: telewarp_translator::Error| {
            tally.note("not lowered", &error.to_string(), label);
        };
        let lowered = result.map_err(refused).ok()?;
        tally.lowered += 1;
        match &lowered.info.lowering {
            Lowering::Lockstep => tally.lockstep += 1,
            Lowering::Scheduled { reason } => tally.note("scheduled", reason, label),
        }
        Some(lowered.llvm_ir)
    }

    /// Verifies a batch, and lets its kernels compete for the sample.
    fn finish(&self, batch: Vec<(u64, Lowered)>) -> Result<()> {
        if self.args.runs(Stage::Verify) {
            let texts: Vec<_> = batch.iter().map(|(_, it)| it.llvm_ir.as_str()).collect();
            let faults = self.timed("verify", || self.llvm.verify(&texts))?;
            let mut tally = self.tally.lock();
            for ((_, kernel), fault) in batch.iter().zip(faults) {
                match fault {
                    None => tally.verified += 1,
                    Some(fault) => tally.note("invalid IR", &fault, &kernel.label),
                }
            }
        }
        if self.args.runs(Stage::Compile) {
            let mut sample = self.sample.lock();
            sample.extend(batch);
            while sample.len() > self.args.sample {
                sample.pop_last();
            }
        }
        Ok(())
    }

    fn compile(&self, module: &Module, Lowered { name, label, .. }: &Lowered) {
        let options = Options::for_launch(Target::Gfx942, BLOCK, 0);
        let toolchain = &self.llvm.toolchain;
        let start = Instant::now();
        let code = self.timed("compile", || translate(module, name, &options, toolchain));
        let loaded = code.map_err(anyhow::Error::from);
        let faults = match loaded.and_then(|code| Ok(CodeObject::load(&code.code_object)?)) {
            Err(error) => BTreeSet::from([error.to_string()]),
            Ok(object) => {
                let unknown = object.unknown_instructions();
                let opcodes = unknown.iter().filter_map(|what| what.split(',').next());
                opcodes
                    .map(|it| format!("the emulator lacks {it}"))
                    .collect()
            }
        };
        // This stage is slow, so it shows each result as it comes.
        let seconds = start.elapsed().as_secs_f64();
        let verdict = faults.first().map_or("ok", String::as_str);
        eprintln!("{seconds:>6.1} s  {label:<80.80}  {verdict}");
        let mut tally = self.tally.lock();
        tally.runnable += usize::from(faults.is_empty());
        for fault in &faults {
            tally.note("not runnable", fault, label);
        }
    }
}

fn on_all_cores<T: Sync>(items: &[T], work: impl Fn(usize, &T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .map_while(|index| Some(work(index, items.get(index)?)))
            .collect::<Result<()>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        let mut joined = workers.into_iter().map(|worker| worker.join());
        joined.try_for_each(|done| done.expect("the translator does not panic"))
    })
}
