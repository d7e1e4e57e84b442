//! What a kernel or a copy can reach, fixed when it starts.

use std::sync::Arc;

use telewarp_gfx942::{Access, AddressSpace, Mapping};

use super::{Kind, Memory, Pages, Region, State};

/// Who looks at memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Viewer {
    /// The kernels of the device with this ordinal.
    Kernels(usize),
    /// Copies and fills, which HIP hands to whichever device can reach the memory.
    Transfers,
}

/// The pages that a viewer can reach. Those that the emulator owns exist as long as the view does.
pub struct View {
    pub space: AddressSpace,
    _pages: Vec<Arc<Pages>>,
    _counted: Arc<()>,
}

impl Memory {
    /// What `viewer` can reach now.
    pub fn view(&self, viewer: Viewer) -> Arc<View> {
        let mut state = self.state.lock();
        if let Some(view) = state.views.get(&viewer) {
            return Arc::clone(view);
        }
        let view = Arc::new(state.survey(viewer));
        state.views.insert(viewer, Arc::clone(&view));
        view
    }
}

impl State {
    fn survey(&self, viewer: Viewer) -> View {
        let mappings = self.regions.values().filter_map(|region| {
            let pages = region.span.whole_pages();
            Some(Mapping {
                start: pages.start.0,
                len: pages.len,
                access: self.access(region, viewer)?,
            })
        });
        let allocations = self
            .regions
            .values()
            .filter_map(|region| match &region.kind {
                Kind::Device { pages, .. } | Kind::Pinned(pages) => Some(pages),
                Kind::Registered(_) | Kind::Mapped(_) => None,
            });
        View {
            // SAFETY: `_pages` keeps our own pages mapped, and once filled they stay accessible.
            // Registered pages are the program's, which must keep them while the device uses them.
            space: unsafe { AddressSpace::new(mappings) },
            _pages: allocations
                .chain(self.reservations.values())
                .cloned()
                .collect(),
            _counted: Arc::clone(&self.viewers),
        }
    }

    fn access(&self, region: &Region, viewer: Viewer) -> Option<Access> {
        match (&region.kind, viewer) {
            (Kind::Device { .. }, Viewer::Kernels(device)) => {
                let owner = region.device.id;
                let reachable = device == owner || self.peers.contains(&(device, owner));
                reachable.then_some(Access::ReadWrite)
            }
            (Kind::Device { .. } | Kind::Pinned(_), _) => Some(Access::ReadWrite),
            (Kind::Registered(access), _) => Some(*access),
            (Kind::Mapped(mapped), Viewer::Kernels(device)) => mapped.access[device],
            (Kind::Mapped(mapped), Viewer::Transfers) => mapped.access.into_iter().max()?,
        }
    }
}
