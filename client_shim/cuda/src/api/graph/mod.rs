//! Graphs: their nodes and edges, and what they own.

pub mod capture;
pub mod executable;
pub mod nodes;
mod parameters;

use telewarp_shim::context::Context;
use telewarp_shim::device::Ordinal;
use telewarp_shim::graph::{Dependency, Edge, EdgeData, Graph, Node, UserObject, memory};
use telewarp_shim::{Address, Error, Handle, Result};

use self::parameters::HostFunction;
use crate::abi::{In, Out, Text};
use crate::export::exports;

type Nodes = In<Handle<Node>>;
type NodesOut = Out<Handle<Node>>;

/// The one flag of each of these calls.
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE_REFERENCES: u32 = 1;
const ASSIGN_DEFAULT: u32 = 1;

exports!(
    #[since(10000 = "")]
    fn cuGraphCreate(graph: Out<Handle<Graph>>, flags: u32) {
        is_set(flags, 0)?;
        graph.required()?.set(Graph::create()?.handle())
    }

    #[since(10000 = "")]
    fn cuGraphDestroy(graph: Handle<Graph>) {
        graph.get()?.destroy()
    }

    #[since(10000 = "")]
    fn cuGraphClone(clone: Out<Handle<Graph>>, original: Handle<Graph>) {
        clone.required()?.set(original.get()?.duplicate()?.handle())
    }

    #[since(10000 = "")]
    fn cuGraphNodeFindInClone(twin: NodesOut, original: Handle<Node>, clone: Handle<Graph>) {
        twin.set(clone.get()?.twin_of(original)?)
    }

    #[since(13010 = "")]
    fn cuGraphGetId(graph: Handle<Graph>, id: Out<u32>) {
        id.set(graph.get()?.id)
    }

    #[since(11030 = "")]
    fn cuGraphDebugDotPrint(graph: Handle<Graph>, path: Text, flags: u32) {
        graph.get()?.write_dot(path.path()?, flags)
    }

    #[since(10000 = "")]
    fn cuGraphGetNodes(graph: Handle<Graph>, nodes: NodesOut, count: In<usize>) {
        list(&graph.get()?.nodes(), nodes, count)
    }

    #[since(10000 = "")]
    fn cuGraphGetRootNodes(graph: Handle<Graph>, nodes: NodesOut, count: In<usize>) {
        list(&graph.get()?.roots(), nodes, count)
    }

    #[since(10000 = "")]
    fn cuGraphGetEdges(graph: Handle<Graph>, from: NodesOut, to: NodesOut, count: In<usize>) {
        list_edges(&graph.get()?.edges(), from, to, Out::NULL, count)
    }

    #[since(12030 = "_v2")]
    fn cuGraphGetEdges(
        graph: Handle<Graph>,
        from: NodesOut,
        to: NodesOut,
        data: Out<EdgeData>,
        count: In<usize>,
    ) {
        list_edges(&graph.get()?.edges(), from, to, data, count)
    }

    #[since(10000 = "")]
    fn cuGraphNodeGetDependencies(node: Handle<Node>, nodes: NodesOut, count: In<usize>) {
        list_with_data(&node.get()?.dependencies()?, nodes, Out::NULL, count)
    }

    #[since(12030 = "_v2")]
    fn cuGraphNodeGetDependencies(
        node: Handle<Node>,
        nodes: NodesOut,
        data: Out<EdgeData>,
        count: In<usize>,
    ) {
        list_with_data(&node.get()?.dependencies()?, nodes, data, count)
    }

    #[since(10000 = "")]
    fn cuGraphNodeGetDependentNodes(node: Handle<Node>, nodes: NodesOut, count: In<usize>) {
        list_with_data(&node.get()?.dependents(), nodes, Out::NULL, count)
    }

    #[since(12030 = "_v2")]
    fn cuGraphNodeGetDependentNodes(
        node: Handle<Node>,
        nodes: NodesOut,
        data: Out<EdgeData>,
        count: In<usize>,
    ) {
        list_with_data(&node.get()?.dependents(), nodes, data, count)
    }

    #[since(10000 = "")]
    fn cuGraphAddDependencies(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize) {
        graph.get()?.connect(&edges(from, to, In::NULL, count)?)
    }

    #[since(12030 = "_v2")]
    fn cuGraphAddDependencies(
        graph: Handle<Graph>,
        from: Nodes,
        to: Nodes,
        data: In<EdgeData>,
        count: usize,
    ) {
        graph.get()?.connect(&edges(from, to, data, count)?)
    }

    #[since(10000 = "")]
    fn cuGraphRemoveDependencies(graph: Handle<Graph>, from: Nodes, to: Nodes, count: usize) {
        graph.get()?.disconnect(&edges(from, to, In::NULL, count)?)
    }

    #[since(12030 = "_v2")]
    fn cuGraphRemoveDependencies(
        graph: Handle<Graph>,
        from: Nodes,
        to: Nodes,
        data: In<EdgeData>,
        count: usize,
    ) {
        graph.get()?.disconnect(&edges(from, to, data, count)?)
    }

    #[since(12030 = "")]
    fn cuGraphConditionalHandleCreate(
        handle: Out<Address>,
        graph: Handle<Graph>,
        context: Handle<Context>,
        default: u32,
        flags: u32,
    ) {
        let default = is_set(flags, ASSIGN_DEFAULT)?.then_some(default);
        (handle.required()?).set(graph.get()?.add_condition(context.get()?, default)?)
    }

    #[since(11030 = "")]
    fn cuUserObjectCreate(
        object: Out<Handle<UserObject>>,
        data: usize,
        destructor: HostFunction,
        count: u32,
        flags: u32,
    ) {
        let destructor = destructor.filter(|_| flags == NO_DESTRUCTOR_SYNC);
        let destructor = destructor.ok_or(Error::InvalidValue)?;
        (object.required()?).set(UserObject::create(destructor, data, count)?)
    }

    #[since(11030 = "")]
    fn cuUserObjectRetain(object: Handle<UserObject>, count: u32) {
        object.get()?.retain(count)
    }

    #[since(11030 = "")]
    fn cuUserObjectRelease(object: Handle<UserObject>, count: u32) {
        object.get()?.release(count)
    }

    #[since(11030 = "")]
    fn cuGraphRetainUserObject(
        graph: Handle<Graph>,
        object: Handle<UserObject>,
        count: u32,
        flags: u32,
    ) {
        (graph.get()?).retain(object.get()?, count, is_set(flags, MOVE_REFERENCES)?)
    }

    #[since(11030 = "")]
    fn cuGraphReleaseUserObject(graph: Handle<Graph>, object: Handle<UserObject>, count: u32) {
        graph.get()?.let_go(&object.get()?, count)
    }

    #[since(11040 = "")]
    fn cuDeviceGraphMemTrim(device: Ordinal) {
        memory::trim(device.get()?);
        Ok(())
    }

    #[since(11040 = "")]
    fn cuDeviceGetGraphMemAttribute(device: Ordinal, attribute: u32, value: Out<u64>) {
        let (usage, peak) = (
            memory::with_usage(device.get()?, |it| *it),
            peak(attribute)?,
        );
        value.set(peak.map_or(usage.now, |peak| usage.peaks[peak]))
    }

    #[since(11040 = "")]
    fn cuDeviceSetGraphMemAttribute(device: Ordinal, attribute: u32, value: In<u64>) {
        let (device, Some(peak), 0) = (device.get()?, peak(attribute)?, value.get()?) else {
            return Err(Error::InvalidValue);
        };
        memory::with_usage(device, |usage| usage.peaks[peak] = usage.now);
        Ok(())
    }
);

/// Which high-water mark a `CUgraphMem_attribute` is, if it is one.
fn peak(attribute: u32) -> Result<Option<usize>> {
    let all = [None, Some(0), None, Some(1)];
    (all.get(attribute as usize).copied()).ok_or(Error::InvalidValue)
}

/// Whether `flags` is the one flag that a call knows, rather than nothing.
fn is_set(flags: u32, known: u32) -> Result<bool> {
    (flags & !known == 0)
        .then_some(flags != 0)
        .ok_or(Error::InvalidValue)
}

fn dependencies(nodes: Nodes, data: In<EdgeData>, count: usize) -> Result<Vec<Dependency>> {
    let read = |index| {
        let (node, data) = (nodes.at(index)?, data.at(index).unwrap_or_default());
        node.get().map(|_| Dependency { node, data })
    };
    (0..count).map(read).collect()
}

fn edges(from: Nodes, to: Nodes, data: In<EdgeData>, count: usize) -> Result<Vec<Edge>> {
    let sources = dependencies(from, data, count)?.into_iter().enumerate();
    (sources.map(|(index, from)| to.at(index).map(|to| Edge { from, to }))).collect()
}

/// Gives the number of nodes; or fills an array of `count`, and says how many of those are nodes.
fn list(all: &[Handle<Node>], nodes: NodesOut, count: In<usize>) -> Result {
    let mut listed = all.len();
    if nodes.required().is_ok() {
        let padding = std::iter::repeat(Handle::NULL);
        nodes.set_all(count.get()?, all.iter().copied().chain(padding))?;
        listed = listed.min(count.get()?);
    }
    count.rewrite(0).set(listed)
}

fn list_with_data(
    all: &[Dependency],
    nodes: NodesOut,
    data: Out<EdgeData>,
    count: In<usize>,
) -> Result {
    match (nodes.required().is_ok(), data.required().is_ok()) {
        (false, true) => return Err(Error::InvalidValue),
        (true, false) if !all.iter().all(|it| it.data.is_plain()) => return Err(Error::LossyQuery),
        (true, true) => data.set_all(count.get()?, all.iter().map(|it| it.data))?,
        _ => {}
    }
    list(&Vec::from_iter(all.iter().map(|it| it.node)), nodes, count)
}

fn list_edges(
    all: &[Edge],
    from: NodesOut,
    to: NodesOut,
    data: Out<EdgeData>,
    count: In<usize>,
) -> Result {
    if from.required().is_ok() != to.required().is_ok() {
        return Err(Error::InvalidValue);
    }
    let (sources, targets): (Vec<_>, Vec<_>) = all.iter().map(|it| (it.from, it.to)).unzip();
    let room = count.get()?;
    list_with_data(&sources, from, data, count)?;
    count.rewrite(0).set(room)?;
    list(&targets, to, count)
}
