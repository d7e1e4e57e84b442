//! `telewarp translate`: the kernels of a file, as one AMD code object or in the cache.
//!
//! Every failure is reported, and a file is written only if there is none.

mod product;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use telewarp_ptx::{Kernel, Module};
use telewarp_scheduler::admin::ADMIN_TENANT;
use telewarp_translator::Lowering;

use self::product::Product;
use crate::install::Install;
use crate::kernels::{Found, Input, Progress, Variant, in_parallel};
use crate::options::CacheOption;
use crate::terminal;

/// How many kernels an error lists.
const SUGGESTIONS: usize = 5;

/// Translate the kernels of a file to an AMD code object, or into the cache
#[derive(clap::Args)]
pub struct Args {
    /// PTX, a fatbin, a cubin, or a program, library or object built by nvcc
    file: PathBuf,
    #[command(flatten)]
    variant: Variant,
    /// Translate only this kernel, named as in the PTX (C++ names are mangled)
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Write one kernel's unoptimised LLVM IR instead of a code object
    #[arg(long, requires = "output")]
    emit_llvm: bool,
    /// The file to write [default: fill this machine's cache, so that a first run is quick]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// On a node, whose cache to fill. A private pool uses the admin's
    #[arg(long, value_name = "NAME", default_value = ADMIN_TENANT, conflicts_with = "output")]
    tenant: String,
    #[command(flatten)]
    cache: CacheOption,
}

/// Runs the command.
pub fn run(args: Args) -> Result<()> {
    let input = Input::open(&args.file)?;
    let mut job = Job {
        args: &args,
        product: product(&args)?,
        progress: &Progress::new(),
        names: BTreeSet::new(),
        parts: Vec::new(),
        failures: 0,
    };
    (job.translate_file(&input)).with_context(|| args.file.display().to_string())?;
    job.product.finish(&job.parts)
}

fn product(args: &Args) -> Result<Product> {
    let install = Install::locate()?;
    let Some(output) = args.output.clone() else {
        let cache = install
            .translator(args.cache.folder())
            .cache_of(&args.tenant);
        return Ok(Product::Cached(install.toolchain()?, cache));
    };
    ensure!(
        !is_same_file(&args.file, &output),
        "{} is the input: name another file after -o",
        output.display()
    );
    Ok(match args.emit_llvm {
        true => Product::LlvmIr(output),
        false => Product::CodeObject(install.toolchain()?, output),
    })
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

struct Job<'a> {
    args: &'a Args,
    product: Product,
    progress: &'a Progress,
    /// Every kernel met so far.
    names: BTreeSet<String>,
    /// What each translated kernel adds to the product.
    parts: Vec<Vec<u8>>,
    failures: usize,
}

impl Job<'_> {
    fn translate_file(&mut self, input: &Input) -> Result<()> {
        let wanted = self.args.kernel.as_ref();
        let mut unread = Vec::new();
        for found in input.modules(self.progress)? {
            match found {
                Ok(found) => self.translate_module(&found)?,
                Err(why) => unread.push(why),
            }
            if wanted.is_some_and(|name| self.names.contains(name)) {
                // What the other modules hold, or lack, is then of no concern.
                unread.clear();
                break;
            }
        }
        unread.dedup();
        let found_none = self.parts.is_empty() && self.failures == 0;
        if let Some(wanted) = wanted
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
        let (failed, all) = (self.failures, self.failures + self.parts.len());
        ensure!(
            failed == 0,
            "{failed} of {all} kernels could not be translated"
        );
        Ok(())
    }

    fn translate_module(&mut self, Found { module, place }: &Found) -> Result<()> {
        let wanted = self.args.kernel.as_ref();
        // A template is instantiated in every module that launches it. The cache keeps each copy.
        let takes_twins = matches!(self.product, Product::Cached(..));
        let mut chosen = Vec::new();
        for kernel in module.kernels() {
            let name = &kernel.name;
            let is_new = self.names.insert(name.clone());
            if (is_new || takes_twins) && wanted.is_none_or(|wanted| wanted == name) {
                chosen.push(kernel);
            } else if wanted.is_none() {
                self.report(&format!("{place}skipping {name}: an earlier module has it"));
            }
        }
        ensure!(
            !self.args.emit_llvm || wanted.is_some() || self.names.len() <= 1,
            "--emit-llvm writes one kernel: choose it with --kernel, for example:{}",
            closest("", &self.names)
        );
        let parts = in_parallel(&chosen, self.progress, |kernel| {
            let part = self.translate_kernel(module, kernel);
            part.map_err(|error| self.report(&format!("{place}kernel {}: {error}", kernel.name)))
        });
        self.failures += parts.iter().filter(|part| part.is_err()).count();
        self.parts.extend(parts.into_iter().flatten());
        Ok(())
    }

    fn translate_kernel(&self, module: &Module, kernel: &Kernel) -> Result<Vec<u8>> {
        let (name, options) = (&kernel.name, self.args.variant.options(kernel));
        let (info, part) = self.product.add(module, name, &options)?;
        let lowering = match info.lowering {
            Lowering::Lockstep => "lockstep (no lane can wait for a masked one)".to_owned(),
            Lowering::Scheduled { reason } => format!("scheduled ({reason})"),
        };
        (self.progress).aside(|| terminal::print(format_args!("{name}: {lowering}")))?;
        Ok(part)
    }

    fn report(&self, message: &str) {
        let file = self.args.file.display();
        (self.progress).aside(|| terminal::note(format_args!("{file}: {message}")));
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
