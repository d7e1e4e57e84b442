//! Graphs. The client keeps them; a worker sees only the commands of an [`Executable`].
//!
//! No two graphs are locked at once: whatever descends into nested graphs works on a copy of the
//! nodes, which is cheap because their work is shared.

pub mod capture;
mod condition;
mod dot;
mod edges;
mod executable;
mod kernel;
pub mod memory;
mod plan;
mod user_object;
pub mod work;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use telewarp_protocol::command::MAX_GRAPH_DEPTH;

pub use self::condition::{Condition, Conditional};
pub use self::edges::{Dependency, Edge, EdgeData};
pub use self::executable::Executable;
pub use self::kernel::KernelCall;
pub use self::plan::{Fault, Refusal};
pub use self::user_object::UserObject;

pub(crate) use self::executable::hand_over;
use self::user_object::References;
use self::work::Work;
use crate::handle::object;
use crate::{Error, Handle, Result, driver};

/// Nodes of work, and the order between them.
pub struct Graph {
    handle: Handle<Self>,
    /// A number that no other graph, executable or not, has had.
    pub id: u32,
    body: Mutex<Body>,
}

object!(Graph, InvalidValue);

#[derive(Default)]
struct Body {
    /// By handle, which is the order of creation.
    nodes: BTreeMap<u64, Entry>,
    nodes_ever: u32,
    /// The graph whose node owns this one.
    parent: Weak<Graph>,
    references: References,
    conditions: Vec<Arc<Condition>>,
    /// Lives as long as its latest executable does.
    instance: Weak<()>,
}

#[derive(Clone)]
struct Entry {
    node: Handle<Node>,
    work: Work,
    after: Vec<Dependency>,
    /// The node that it is a clone of.
    original: Handle<Node>,
}

/// What a node's handle finds. The node itself is in its graph.
pub struct Node {
    handle: Handle<Self>,
    /// The graph that it is in.
    pub graph: Arc<Graph>,
    /// How many nodes its graph had been given before it.
    pub local_id: u32,
}

object!(Node, InvalidValue);

fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Graph {
    /// Creates an empty graph.
    pub fn create() -> Result<Arc<Self>> {
        driver()?;
        let handle = Handle::fresh();
        Ok(handle.register(Self {
            handle,
            id: next_id(),
            body: Mutex::default(),
        }))
    }

    /// Destroys a graph that the program owns. Its executables live on.
    pub fn destroy(&self) -> Result {
        if self.parent().is_some() || capture::fills(self) {
            return Err(Error::InvalidValue);
        }
        self.dissolve();
        Ok(())
    }

    /// Makes its handle stale, with those of all that it holds.
    fn dissolve(&self) {
        let _ = self.handle.take();
        let body = std::mem::take(&mut *self.body.lock());
        body.nodes.values().for_each(Entry::dissolve);
    }

    /// The handle that the program has.
    pub fn handle(&self) -> Handle<Self> {
        self.handle
    }

    fn parent(&self) -> Option<Arc<Self>> {
        self.body.lock().parent.upgrade()
    }

    fn entries(&self) -> Vec<Entry> {
        self.body.lock().nodes.values().cloned().collect()
    }

    /// Its nodes, oldest first.
    pub fn nodes(&self) -> Vec<Handle<Node>> {
        (self.body.lock().nodes.values().map(|entry| entry.node)).collect()
    }

    /// Whether a node of it, or of a graph inside it, is as `wanted`.
    fn holds(&self, wanted: &impl Fn(&Work) -> bool) -> bool {
        let inside = |work: &Work| work.graphs().iter().any(|graph| graph.holds(wanted));
        (self.entries().iter()).any(|entry| wanted(&entry.work) || inside(&entry.work))
    }

    /// How many graphs deep it goes, itself included.
    fn height(&self) -> usize {
        let entries = self.entries();
        let nested = entries.iter().flat_map(|entry| entry.work.graphs());
        1 + nested.map(|graph| graph.height()).max().unwrap_or(0)
    }

    /// Becomes the owner of the graphs inside some work.
    fn adopt(self: &Arc<Self>, work: &Work) -> Result {
        for child in work.graphs() {
            let line = std::iter::successors(Some(self.clone()), |graph| graph.parent());
            let line: Vec<_> = line.collect();
            if child.parent().is_some()
                || line.iter().any(|graph| Arc::ptr_eq(graph, child))
                || line.len() + child.height() > MAX_GRAPH_DEPTH
            {
                return Err(Error::InvalidValue);
            }
            child.body.lock().parent = Arc::downgrade(self);
        }
        Ok(())
    }

    /// Adds a node that follows others. `work` is made only if those are in order.
    pub fn add(
        self: &Arc<Self>,
        after: &[Dependency],
        work: impl FnOnce() -> Result<Work>,
    ) -> Result<Handle<Node>> {
        self.body.lock().check_dependencies(after)?;
        let work = work()?;
        self.adopt(&work)?;
        Ok(self.insert(work, after.to_vec(), Handle::NULL))
    }

    fn insert(
        self: &Arc<Self>,
        work: Work,
        after: Vec<Dependency>,
        original: Handle<Node>,
    ) -> Handle<Node> {
        let (mut body, node) = (self.body.lock(), Handle::fresh());
        node.register(Node {
            handle: node,
            graph: self.clone(),
            local_id: body.nodes_ever,
        });
        body.nodes_ever += 1;
        let entry = Entry {
            node,
            work,
            after,
            original,
        };
        body.nodes.insert(node.0, entry);
        node
    }

    /// A copy that shares no node with this graph.
    pub fn duplicate(&self) -> Result<Arc<Self>> {
        if self.holds(&Work::is_unique) {
            return Err(Error::NotSupported);
        }
        let (copy, mut twins) = (Self::create()?, BTreeMap::new());
        for mut entry in self.entries() {
            if let Work::Child(child) = &mut entry.work {
                *child = child.duplicate()?;
                child.body.lock().parent = Arc::downgrade(&copy);
            }
            let twin = copy.insert(entry.work, entry.after, entry.node);
            twins.insert(entry.node.0, twin);
        }
        let references = self.body.lock().references.clone();
        let mut body = copy.body.lock();
        body.references = references;
        for dependency in body.nodes.values_mut().flat_map(|entry| &mut entry.after) {
            dependency.node = twins[&dependency.node.0];
        }
        drop(body);
        Ok(copy)
    }

    /// The node that was cloned from `original`, which must still exist.
    pub fn twin_of(&self, original: Handle<Node>) -> Result<Handle<Node>> {
        original.get()?;
        let body = self.body.lock();
        let twin = body.nodes.values().find(|entry| entry.original == original);
        twin.map(|entry| entry.node).ok_or(Error::InvalidValue)
    }
}

impl Body {
    fn entry(&mut self, node: Handle<Node>) -> Result<&mut Entry> {
        self.nodes.get_mut(&node.0).ok_or(Error::InvalidValue)
    }

    /// Refuses to take anything from a graph whose memory depends on its order.
    fn check_removal(&self) -> Result {
        if self.nodes.values().any(|entry| entry.work.is_memory()) {
            return Err(Error::InvalidValue);
        }
        Ok(())
    }
}

impl Entry {
    fn dissolve(&self) {
        let _ = self.node.take();
        self.work.graphs().iter().for_each(|graph| graph.dissolve());
    }
}

impl Node {
    /// What it does.
    pub fn work(&self) -> Result<Work> {
        Ok(self.graph.body.lock().entry(self.handle)?.work.clone())
    }

    /// Gives it other work of the same kind.
    pub fn set_work(&self, mut work: Work) -> Result {
        let old = self.work()?;
        if old.kind() != work.kind() || old.is_unique() {
            return Err(Error::InvalidValue);
        }
        work.inherit(&old)?;
        self.replace(work)
    }

    fn replace(&self, work: Work) -> Result {
        self.graph.adopt(&work)?;
        let old = std::mem::replace(&mut self.graph.body.lock().entry(self.handle)?.work, work);
        old.graphs().iter().for_each(|graph| graph.dissolve());
        Ok(())
    }

    /// Removes it from its graph, with its edges.
    pub fn destroy(&self) -> Result {
        let mut body = self.graph.body.lock();
        body.check_removal()?;
        let entry = body.nodes.remove(&self.handle.0);
        for other in body.nodes.values_mut() {
            other.after.retain(|before| before.node != self.handle);
        }
        drop(body);
        entry.ok_or(Error::InvalidValue)?.dissolve();
        Ok(())
    }
}
