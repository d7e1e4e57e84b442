//! Translating kernels for workers, through the cache.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use telewarp_protocol::{Failure, FailureKind};
use telewarp_translator::cache::{Cache, Outcome};
use telewarp_translator::{Error, Toolchain};
use telewarp_worker::local::{Translate, Translation};
use tokio::sync::{Semaphore, oneshot};

/// The stack of a thread that translates: ample for the deepest nesting that the reader accepts.
const STACK_BYTES: usize = 64 << 20;

/// The translator, with its compiler and its cache.
pub struct Translator {
    llvm_hints: Vec<PathBuf>,
    /// Found when first needed, so that a program that launches nothing does not wait for it.
    toolchain: OnceLock<Result<Toolchain, Failure>>,
    cache: Cache,
    /// One permit for each core.
    cores: Semaphore,
}

impl Translator {
    /// A translator that also looks for LLVM under `llvm_hints`, and caches in `cache`.
    pub fn new(llvm_hints: Vec<PathBuf>, cache: PathBuf) -> Self {
        Self {
            llvm_hints,
            toolchain: OnceLock::new(),
            cache: Cache::open(cache),
            cores: Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)),
        }
    }

    /// The compiler, or why there is none.
    pub fn toolchain(&self) -> Result<&Toolchain, Failure> {
        let find = || Toolchain::find(&self.llvm_hints).map_err(|error| classify(error.into()));
        self.toolchain
            .get_or_init(find)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Answers a worker's request with the kernel's description and its code object.
    pub(crate) async fn translate(
        self: Arc<Self>,
        ptx: Vec<u8>,
        request: Translate,
    ) -> Result<(Translation, Vec<u8>), Failure> {
        let _core = self.cores.acquire().await;
        let (sender, outcome) = oneshot::channel();
        let translator = self.clone();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let started = thread.spawn(move || sender.send(translator.translate_here(&ptx, &request)));
        started.map_err(|error| FailureKind::INTERNAL.because(error))?;
        let panicked = |_| FailureKind::INTERNAL.because("the translator hit a bug in Telewarp");
        outcome.await.map_err(panicked)?
    }

    fn translate_here(
        &self,
        ptx: &[u8],
        request: &Translate,
    ) -> Result<(Translation, Vec<u8>), Failure> {
        let malformed = |error| FailureKind::PROTOCOL.because(error);
        let options = serde_json::from_str(&request.options).map_err(malformed)?;
        let (kernel, outcome) = (self.cache)
            .get_or_translate(ptx, &request.kernel, &options, self.toolchain()?)
            .map_err(classify)?;
        let translation = Translation {
            info: serde_json::to_string(&kernel.info).map_err(malformed)?,
            cached: outcome == Outcome::Hit,
        };
        Ok((translation, kernel.code_object))
    }
}

fn classify(error: Error) -> Failure {
    let kind = match error {
        Error::NoSuchKernel(_) => FailureKind::NOT_FOUND,
        Error::Invalid { .. } => FailureKind::INVALID_PTX,
        Error::Unsupported { .. } => FailureKind::UNSUPPORTED,
        Error::Limit(_) => FailureKind::OUT_OF_RESOURCES,
        Error::Toolchain(_) | Error::Bug(_) => FailureKind::INTERNAL,
    };
    kind.because(error)
}
