//! A context's flags, limits, preferences and peers.

use telewarp_protocol::command::{Limits, SetLimits};
use telewarp_protocol::handle::ContextId;

use super::Context;
use crate::{Error, Result, log};

const ALL_FLAGS: u32 = 0xff;
const SCHEDULING_FLAGS: u32 = 0x07;

/// The default of each `CUlimit`: a thread's stack, the `printf` buffer, the `malloc` heap, two
/// limits of dynamic parallelism, the L2 cache's fetch size and its persisting part.
const DEFAULT_LIMITS: [u64; 7] = [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0];
const STACK_SIZE: u32 = 0;
const MALLOC_HEAP_SIZE: u32 = 2;
const MAX_STACK_BYTES: u64 = 512 << 10;
const STACK_ALIGNMENT: u64 = 16;
/// The limits after [`DEFAULT_LIMITS`] belong to contexts that share a GPU with graphics.
const LAST_LIMIT: u32 = 10;

/// What a program can set. Only the first three limits change how work runs; the rest is kept
/// and reported back, as CUDA does with a preference that a device cannot follow.
pub struct Settings {
    flags: u32,
    limits: [u64; DEFAULT_LIMITS.len()],
    peers: Vec<ContextId>,
    /// Its users besides its creator.
    pub(super) attached: u64,
    /// `CUfunc_cache`.
    pub cache_preference: u32,
}

impl Settings {
    pub(super) fn new(flags: u32) -> Result<Self> {
        let mut settings = Self {
            flags: 0,
            limits: DEFAULT_LIMITS,
            peers: Vec::new(),
            attached: 0,
            cache_preference: 0,
        };
        settings.set_flags(flags)?;
        Ok(settings)
    }

    /// `CUctx_flags`.
    pub fn flags(&self) -> u32 {
        self.flags
    }

    /// Sets the flags, of which at most one may say how to wait.
    pub fn set_flags(&mut self, flags: u32) -> Result {
        if flags & !ALL_FLAGS != 0 || (flags & SCHEDULING_FLAGS).count_ones() > 1 {
            return Err(Error::InvalidValue);
        }
        self.flags = flags;
        Ok(())
    }

    /// A limit, by its number in `CUlimit`.
    pub fn limit(&mut self, limit: u32) -> Result<&mut u64> {
        self.limits.get_mut(limit as usize).ok_or(match limit {
            ..=LAST_LIMIT => Error::UnsupportedLimit,
            _ => Error::InvalidValue,
        })
    }
}

impl Context {
    /// Sets a limit, by its number in `CUlimit`.
    pub fn set_limit(&self, limit: u32, mut value: u64) -> Result {
        if limit == STACK_SIZE {
            if value > MAX_STACK_BYTES {
                return Err(Error::InvalidValue);
            }
            value = value.next_multiple_of(STACK_ALIGNMENT);
            // No refusal, because programs ask for far more than their kernels use.
            if value > Limits::MOST_STACK_BYTES {
                log::say_once(format_args!(
                    "a stack of {value} bytes was asked for, but a thread gets {} at most: \
                     a kernel that recurses deeper will fault or give wrong results",
                    Limits::MOST_STACK_BYTES
                ));
            }
        }
        let mut settings = self.settings.lock();
        if limit <= MALLOC_HEAP_SIZE {
            let mut all = settings.limits;
            all[limit as usize] = value;
            let [stack_bytes, output_bytes, heap_bytes, ..] = all;
            let limits = Limits {
                stack_bytes,
                output_bytes,
                heap_bytes,
            };
            let context = self.id;
            self.worker.call(&SetLimits { context, limits })?;
        }
        *settings.limit(limit)? = value;
        Ok(())
    }

    /// Turns access to a peer's memory on. The worker's devices can always reach each other, so
    /// this only keeps CUDA's books.
    pub fn enable_peer(&self, peer: &Self) -> Result {
        let peers = &mut self.settings.lock().peers;
        if self.device.ordinal == peer.device.ordinal {
            Err(Error::InvalidDevice)
        } else if !self.device.can_reach(peer.device) {
            Err(Error::PeerAccessUnsupported)
        } else if peers.contains(&peer.id) {
            Err(Error::PeerAccessAlreadyEnabled)
        } else {
            peers.push(peer.id);
            Ok(())
        }
    }

    /// Turns it off again.
    pub fn disable_peer(&self, peer: &Self) -> Result {
        let peers = &mut self.settings.lock().peers;
        let position = peers.iter().position(|&id| id == peer.id);
        peers.swap_remove(position.ok_or(Error::PeerAccessNotEnabled)?);
        Ok(())
    }
}
