//! The variables of a library that has `__managed__` ones.
//!
//! A managed variable has one address in the whole process, and kernels find all of a module's
//! variables from one base. So such a library has one block of managed memory for all of them,
//! which every context shares. NVIDIA's runtime asks for it before there is any context.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use telewarp_ptx::{Slot, Variables};

use super::{ATTACH_GLOBAL, Block};
use crate::context::Context;
use crate::handle::Object;
use crate::memory::{Allocation, Kind};
use crate::{Address, Result, log};

/// The blocks of all libraries.
static BLOCKS: Mutex<Vec<Weak<Block>>> = Mutex::new(Vec::new());

/// A library's block, from its first use until the library is unloaded.
#[derive(Default)]
pub(crate) struct ManagedVariables(Mutex<Option<Shared>>);

struct Shared {
    block: Arc<Block>,
    /// The first variable's address, which is aligned for all.
    start: Address,
    /// The contexts whose modules have used it.
    users: Vec<Weak<Context>>,
}

impl ManagedVariables {
    /// The address of the variables. A context is named when its module first needs them.
    pub fn start(&self, variables: &Variables, user: Option<&Arc<Context>>) -> Result<Address> {
        let mut kept = self.0.lock();
        let shared = match &mut *kept {
            Some(shared) => shared,
            none => none.insert(Shared::new(variables)?),
        };
        if let Some(context) = user {
            shared.add_user(variables, context);
        }
        Ok(shared.start)
    }

    /// Frees the block, once the kernels that may use it are done.
    pub fn free(&self) {
        let Some(Shared { block, .. }) = self.0.lock().take() else {
            return;
        };
        (BLOCKS.lock()).retain(|other| other.as_ptr() != Arc::as_ptr(&block));
        // It is in the table only while there is a context.
        let _ = super::release(block.start, Kind::ManagedVariables);
    }
}

impl Shared {
    fn new(variables: &Variables) -> Result<Self> {
        let block = Block::managed(variables.size() + variables.align(), None)?;
        BLOCKS.lock().push(Arc::downgrade(&block));
        adopt_variables();
        let this = Self {
            start: Address(block.start.0.next_multiple_of(variables.align())),
            block,
            users: Vec::new(),
        };
        this.initialise(variables, |_| true);
        Ok(this)
    }

    fn add_user(&mut self, variables: &Variables, context: &Arc<Context>) {
        let was_used = !self.users.is_empty();
        (self.users).retain(|user| user.upgrade().is_some_and(|user| user.is_alive()));
        // Names with a `$` are the compiler's own, for constants such as format strings.
        let is_per_context = |slot: &Slot| !slot.managed && !slot.name.starts_with('$');
        if was_used && self.users.is_empty() {
            self.initialise(variables, is_per_context);
        } else if was_used && let Some(slot) = variables.iter().find(|slot| is_per_context(slot)) {
            log::say_once(format_args!(
                "all devices share `{}`, because its module has __managed__ variables",
                slot.name
            ));
        }
        self.users.push(Arc::downgrade(context));
    }

    fn initialise(&self, variables: &Variables, is_wanted: impl Fn(&Slot) -> bool) {
        let mut initial = vec![0; variables.size() as usize];
        for chunk in variables.contents(self.start.0) {
            initial[chunk.offset as usize..][..chunk.bytes.len()].copy_from_slice(&chunk.bytes);
        }
        let mut host = self.block.host().offset(self.start.0 - self.block.start.0);
        let current = host.bytes_mut(initial.len());
        for slot in variables.iter().filter(|slot| is_wanted(slot)) {
            let range = slot.offset as usize..(slot.offset + slot.size) as usize;
            current[range.clone()].copy_from_slice(&initial[range]);
        }
    }
}

/// Lists the blocks that no context owns as some context's, since every allocation has one.
pub(crate) fn adopt_variables() {
    let blocks = BLOCKS.lock();
    for block in blocks.iter().filter_map(Weak::upgrade) {
        if let Some(owner) = Context::registry().all().pop() {
            // This fails for one that is listed already.
            let _ =
                Allocation::of_block(Kind::ManagedVariables, block, ATTACH_GLOBAL, owner).enter();
        }
    }
}
