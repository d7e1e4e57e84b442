//! The variables of a library that has `__managed__` ones.
//!
//! A managed variable has one address in the whole process, and kernels find all of a module's
//! variables from one base. So such a library has one block of managed memory for all of them,
//! which every context shares.

use std::sync::Arc;

use parking_lot::Mutex;
use telewarp_ptx::{Slot, Variables};

use super::{ATTACH_GLOBAL, Block};
use crate::context::Context;
use crate::memory::{Allocation, Kind};
use crate::{Address, Result, log};

/// The block, from its first use until the library is unloaded.
#[derive(Default)]
pub(crate) struct ManagedVariables(Mutex<Option<Arc<Block>>>);

impl ManagedVariables {
    /// The address of the variables, for a context that has not used them before.
    pub fn attach(&self, variables: &Variables, context: &Arc<Context>) -> Result<Address> {
        let mut kept = self.0.lock();
        let is_new = kept.is_none();
        let block = match &mut *kept {
            Some(block) => block,
            none => none.insert(Block::managed(
                variables.size() + variables.align(),
                context,
            )?),
        };
        let start = Address(block.start.0.next_multiple_of(variables.align()));
        if Allocation::at(start)?.is_some() {
            // Names with a `$` are the compiler's own, for constants such as format strings.
            let is_per_context = |slot: &&Slot| !slot.managed && !slot.name.starts_with('$');
            if let Some(Slot { name, .. }) = variables.iter().find(is_per_context) {
                log::say_once(format_args!(
                    "all devices share `{name}`, because its module has __managed__ variables"
                ));
            }
            return Ok(start);
        }
        // The context that had them has been reset, if there was one. Managed ones outlive that.
        let mut initial = vec![0; variables.size() as usize];
        for chunk in variables.contents(start.0) {
            initial[chunk.offset as usize..][..chunk.bytes.len()].copy_from_slice(&chunk.bytes);
        }
        let mut host = block.host().offset(start.0 - block.start.0);
        let current = host.bytes_mut(initial.len());
        for slot in variables.iter().filter(|slot| is_new || !slot.managed) {
            let range = slot.offset as usize..(slot.offset + slot.size) as usize;
            current[range.clone()].copy_from_slice(&initial[range]);
        }
        let (kind, context) = (Kind::ManagedVariables, context.clone());
        Allocation::of_block(kind, block.clone(), ATTACH_GLOBAL, context).enter()?;
        Ok(start)
    }

    /// Frees the block, once the kernels that may use it are done.
    pub fn free(&self) {
        let block = self.0.lock().take();
        // It is not in the table if its context has ended.
        let _ = block.map(|block| super::release(block.start, Kind::ManagedVariables));
    }
}
