//! Translating kernels for workers, through the cache.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use telewarp_protocol::{Failure, FailureKind};
use telewarp_translator::cache::{Cache, DEFAULT_CAPACITY, Digest, Outcome};
use telewarp_translator::{Error, STACK_BYTES, Toolchain};
use telewarp_worker::local::{Translate, Translation};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::caches::Caches;

/// How a worker names a module.
pub(crate) enum Ptx {
    Text(Vec<u8>),
    /// This is the worker's word, so it only ever reads its own tenant's cache.
    Digest(Digest),
}

/// The translator, with its compiler and a cache for each tenant.
pub struct Translator {
    llvm_hints: Vec<PathBuf>,
    /// Found when first needed, so that a program that launches nothing does not wait for it.
    toolchain: OnceLock<Result<Toolchain, Failure>>,
    caches: Caches,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    /// One permit for each core but one, for whichever tenant asks first.
    spare_cores: Arc<Semaphore>,
}

struct Tenant {
    cache: Cache,
    /// One translation that never waits for another tenant's.
    own_core: Arc<Semaphore>,
}

impl Translator {
    /// A translator that also looks for LLVM under `llvm_hints`, and caches in `cache`.
    pub fn new(llvm_hints: Vec<PathBuf>, cache: PathBuf) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            llvm_hints,
            toolchain: OnceLock::new(),
            caches: Caches::new(cache, DEFAULT_CAPACITY),
            tenants: Mutex::default(),
            spare_cores: Arc::new(Semaphore::new(cores - 1)),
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

    /// The cache that a tenant's kernels are looked for in, to be filled ahead of time.
    pub fn cache_of(&self, tenant: &str) -> Cache {
        self.caches.of(tenant)
    }

    /// Answers a worker's request with the kernel's description and its code object.
    pub(crate) async fn translate(
        self: Arc<Self>,
        tenant: String,
        ptx: Ptx,
        request: Translate,
    ) -> Result<(Translation, Vec<u8>), Failure> {
        let tenant = self.tenant(tenant);
        let core = self.core_for(&tenant).await;
        let (sender, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let started = thread.spawn(move || {
            // The core is taken for as long as the work lasts, even if its worker is gone.
            let _core = core;
            sender.send(self.translate_here(&tenant.cache, &ptx, &request))
        });
        started.map_err(|error| FailureKind::INTERNAL.because(error))?;
        let panicked = |_| FailureKind::INTERNAL.because("the translator hit a bug in Telewarp");
        outcome.await.map_err(panicked)?
    }

    fn tenant(&self, name: String) -> Arc<Tenant> {
        let mut tenants = self.tenants.lock();
        let tenant = tenants.entry(name).or_insert_with_key(|name| {
            Arc::new(Tenant {
                cache: self.caches.of(name),
                own_core: Arc::new(Semaphore::new(1)),
            })
        });
        tenant.clone()
    }

    async fn core_for(&self, tenant: &Tenant) -> OwnedSemaphorePermit {
        let permit = tokio::select! {
            biased;
            own = tenant.own_core.clone().acquire_owned() => own,
            spare = self.spare_cores.clone().acquire_owned() => spare,
        };
        permit.expect("nothing closes these")
    }

    fn translate_here(
        &self,
        cache: &Cache,
        ptx: &Ptx,
        request: &Translate,
    ) -> Result<(Translation, Vec<u8>), Failure> {
        let malformed = |error| FailureKind::PROTOCOL.because(error);
        let options = serde_json::from_str(&request.options).map_err(malformed)?;
        let (name, toolchain) = (&request.kernel, self.toolchain()?);
        let (kernel, outcome) = match ptx {
            Ptx::Text(text) => {
                (cache.get_or_translate(text, name, &options, toolchain)).map_err(classify)?
            }
            Ptx::Digest(digest) => {
                let miss = || FailureKind::NOT_FOUND.because("the kernel is not in the cache");
                let kernel = cache.get(*digest, name, &options, toolchain);
                (kernel.ok_or_else(miss)?, Outcome::Hit)
            }
        };
        let translation = Translation {
            info: serde_json::to_string(&kernel.info).map_err(malformed)?,
            cached: outcome == Outcome::Hit,
        };
        if !translation.cached {
            let bytes = translation.info.len() + kernel.code_object.len();
            self.caches.grew(bytes as u64);
        }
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use telewarp_translator::{Options, Target};

    use super::*;

    #[tokio::test]
    async fn a_digest_finds_only_what_its_own_tenant_has_translated() {
        const PTX: &[u8] = b".version 8.0 .target sm_80 .address_size 64 .entry k() { ret; }";
        let llvm = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools/llvm"));
        let cache = tempfile::TempDir::new().unwrap();
        let translator = Arc::new(Translator::new(vec![llvm], cache.path().into()));
        let ask = async |tenant: &str, ptx| {
            let request = Translate {
                kernel: "k".into(),
                options: serde_json::to_string(&Options::new(Target::Gfx942)).unwrap(),
            };
            let answer = translator.clone().translate(tenant.into(), ptx, request);
            let answer = answer.await.map_err(|failure| failure.kind);
            answer.map(|(translation, code)| (translation.cached, code))
        };
        let digest = |text| Ptx::Digest(Digest::of(text));
        let miss = Err(FailureKind::NOT_FOUND);
        assert_eq!(ask("a", digest(PTX)).await, miss);
        let (_, code) = ask("a", Ptx::Text(PTX.into())).await.unwrap();
        assert_eq!(ask("a", digest(PTX)).await, Ok((true, code)));
        assert_eq!(ask("a", digest(b"other text")).await, miss);
        assert_eq!(ask("b", digest(PTX)).await, miss);
    }

    #[tokio::test]
    async fn a_tenant_that_takes_every_core_does_not_hold_up_another() {
        let translator = Translator::new(Vec::new(), PathBuf::new());
        let core = async |name: &str| {
            let tenant = translator.tenant(name.into());
            (tokio::time::timeout(Duration::ZERO, translator.core_for(&tenant)).await).ok()
        };
        let mut taken = Vec::new();
        while let Some(core) = core("greedy").await {
            taken.push(core);
        }
        let cores = std::thread::available_parallelism().unwrap();
        assert_eq!(taken.len(), cores.get());
        assert!(core("modest").await.is_some());
    }
}
