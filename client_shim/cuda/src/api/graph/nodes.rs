//! Adding nodes to graphs, and reading and changing what they do.

use telewarp_shim::context::Context;
use telewarp_shim::event::Event;
use telewarp_shim::graph::work::{Kind, Work};
use telewarp_shim::graph::{EdgeData, Executable, Graph, Node};
use telewarp_shim::host::Pointer;
use telewarp_shim::stream::attributes::Value as AttributeValue;
use telewarp_shim::{Address, Error, Handle, Result};

use super::parameters::{
    Allocation, Child, Copying, EventUse, FunctionLaunch, HostCall, KernelLaunch, Operations,
    Parameters, Pattern, Place, Recording, Release, Setting, Tagged, Waiting,
};
use super::{Nodes, NodesOut, dependencies};
use crate::abi::{In, Out};
use crate::api::copy::pitched::Copy3D;
use crate::export::exports;

/// Exports the calls that add a node of one kind, read it, change it, and change it in an
/// executable; and then all others. Each row gives a call's own arguments, and the parameters that
/// they stand for or that are taken from the node.
macro_rules! node_calls {
    (
        add { $($add:ident $add_since:tt ($($a:ident: $a_type:ty),*) => $added:expr;)* }
        get { $($get:ident $get_since:tt $out:ty => $read:expr;)* }
        set { $($set:ident $set_since:tt ($s:ident: $s_type:ty) => $changed:expr;)* }
        update { $($update:ident $update_since:tt ($($u:ident: $u_type:ty),*) => $updated:expr;)* }
        $($others:tt)*
    ) => {
        exports!(
            $(#[since $add_since]
            fn $add(
                node: NodesOut,
                graph: Handle<Graph>,
                after: Nodes,
                count: usize,
                $($a: $a_type),*
            ) {
                add(node, graph, (after, In::NULL, count), |place| $added.work(place)).map(drop)
            })*

            $(#[since $get_since]
            fn $get(node: Handle<Node>, result: Out<$out>) {
                result.set(Parameters::of(&node.get()?.work()?).map($read)?)
            })*

            $(#[since $set_since]
            fn $set(node: Handle<Node>, $s: $s_type) {
                node.get()?.set_work($changed.work(None)?)
            })*

            $(#[since $update_since]
            fn $update(executable: Handle<Executable>, node: Handle<Node>, $($u: $u_type),*) {
                executable.get()?.set_work(node, $updated.work(None)?)
            })*

            $($others)*
        );
    };
}

type Owner = Handle<Context>;

node_calls! {
    add {
        cuGraphAddKernelNode(10000 = "") (it: In<FunctionLaunch>) => it.get()?;
        cuGraphAddKernelNode(12000 = "_v2") (it: In<KernelLaunch>) => it.get()?;
        cuGraphAddMemcpyNode(10000 = "") (it: In<Copy3D>, owner: Owner)
            => Copying::new(it.get()?, owner);
        cuGraphAddMemsetNode(10000 = "") (it: In<Pattern>, owner: Owner)
            => Setting(it.get()?, owner);
        cuGraphAddHostNode(10000 = "") (it: In<HostCall>) => it.get()?;
        cuGraphAddChildGraphNode(10000 = "") (it: Handle<Graph>) => Child::cloned(it);
        cuGraphAddEmptyNode(10000 = "") () => ();
        cuGraphAddEventRecordNode(11010 = "") (it: Handle<Event>) => EventUse::<true>(it);
        cuGraphAddEventWaitNode(11010 = "") (it: Handle<Event>) => EventUse::<false>(it);
        cuGraphAddMemFreeNode(11040 = "") (it: Pointer) => Release(it.address());
        cuGraphAddBatchMemOpNode(11070 = "") (it: In<Operations>) => it.get()?;
    }
    get {
        cuGraphKernelNodeGetParams(10000 = "") FunctionLaunch => |it| it;
        cuGraphKernelNodeGetParams(12000 = "_v2") KernelLaunch => |it| it;
        cuGraphMemcpyNodeGetParams(10000 = "") Copy3D => |it: Copying| it.copy;
        cuGraphMemsetNodeGetParams(10000 = "") Pattern => |it: Setting| it.0;
        cuGraphHostNodeGetParams(10000 = "") HostCall => |it| it;
        cuGraphChildGraphNodeGetGraph(10000 = "") Handle<Graph> => |it: Child| it.graph;
        cuGraphEventRecordNodeGetEvent(11010 = "") Handle<Event> => |it: Recording| it.0;
        cuGraphEventWaitNodeGetEvent(11010 = "") Handle<Event> => |it: Waiting| it.0;
        cuGraphMemAllocNodeGetParams(11040 = "") Allocation => |it| it;
        cuGraphMemFreeNodeGetParams(11040 = "") Address => |it: Release| it.0;
        cuGraphBatchMemOpNodeGetParams(11070 = "") Operations => |it| it;
    }
    set {
        cuGraphKernelNodeSetParams(10000 = "") (it: In<FunctionLaunch>) => it.get()?;
        cuGraphKernelNodeSetParams(12000 = "_v2") (it: In<KernelLaunch>) => it.get()?;
        cuGraphHostNodeSetParams(10000 = "") (it: In<HostCall>) => it.get()?;
        cuGraphEventRecordNodeSetEvent(11010 = "") (it: Handle<Event>) => EventUse::<true>(it);
        cuGraphEventWaitNodeSetEvent(11010 = "") (it: Handle<Event>) => EventUse::<false>(it);
        cuGraphNodeSetParams(12020 = "", 13040 = "_v2") (it: In<Tagged>) => it.get()?;
        cuGraphBatchMemOpNodeSetParams(11070 = "") (it: In<Operations>) => it.get()?;
    }
    update {
        cuGraphExecKernelNodeSetParams(10010 = "") (it: In<FunctionLaunch>) => it.get()?;
        cuGraphExecKernelNodeSetParams(12000 = "_v2") (it: In<KernelLaunch>) => it.get()?;
        cuGraphExecMemcpyNodeSetParams(10020 = "") (it: In<Copy3D>, owner: Owner)
            => Copying::new(it.get()?, owner);
        cuGraphExecMemsetNodeSetParams(10020 = "") (it: In<Pattern>, owner: Owner)
            => Setting(it.get()?, owner);
        cuGraphExecHostNodeSetParams(10020 = "") (it: In<HostCall>) => it.get()?;
        cuGraphExecChildGraphNodeSetParams(11010 = "") (it: Handle<Graph>) => Child::lent(it);
        cuGraphExecEventRecordNodeSetEvent(11010 = "") (it: Handle<Event>) => EventUse::<true>(it);
        cuGraphExecEventWaitNodeSetEvent(11010 = "") (it: Handle<Event>) => EventUse::<false>(it);
        cuGraphExecBatchMemOpNodeSetParams(11070 = "") (it: In<Operations>) => it.get()?;
    }

    #[since(12020 = "")]
    fn cuGraphExecNodeSetParams(
        executable: Handle<Executable>,
        node: Handle<Node>,
        it: In<Tagged>,
    ) {
        executable.get()?.set_work(node, it.get()?.work_for_executable()?)
    }

    #[since(10000 = "")]
    fn cuGraphMemcpyNodeSetParams(node: Handle<Node>, it: In<Copy3D>) {
        let node = node.get()?;
        let owner = Copying::of(&node.work()?)?.context;
        node.set_work(Copying::new(it.get()?, owner).work(None)?)
    }

    #[since(10000 = "")]
    fn cuGraphMemsetNodeSetParams(node: Handle<Node>, it: In<Pattern>) {
        let node = node.get()?;
        node.set_work(Setting(it.get()?, Setting::of(&node.work()?)?.1).work(None)?)
    }

    #[since(11040 = "")]
    fn cuGraphAddMemAllocNode(
        node: NodesOut,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        it: In<Allocation>,
    ) {
        let work = add(node, graph, (after, In::NULL, count), |place| it.get()?.work(place))?;
        Allocation::report(it, &work)
    }

    #[since(12020 = "")]
    fn cuGraphAddNode(
        node: NodesOut,
        graph: Handle<Graph>,
        after: Nodes,
        count: usize,
        it: In<Tagged>,
    ) {
        let work = add(node, graph, (after, In::NULL, count), |place| it.get()?.work(place))?;
        Tagged::report(it, &work)
    }

    #[since(12030 = "_v2", 13040 = "_v3")]
    fn cuGraphAddNode(
        node: NodesOut,
        graph: Handle<Graph>,
        after: Nodes,
        data: In<EdgeData>,
        count: usize,
        it: In<Tagged>,
    ) {
        let work = add(node, graph, (after, data, count), |place| it.get()?.work(place))?;
        Tagged::report(it, &work)
    }

    #[since(13020 = "")]
    fn cuGraphNodeGetParams(node: Handle<Node>, result: Out<Tagged>) {
        Tagged::describe(result, &node.get()?.work()?)
    }

    #[since(10000 = "")]
    fn cuGraphDestroyNode(node: Handle<Node>) {
        node.get()?.destroy()
    }

    #[since(10000 = "")]
    fn cuGraphNodeGetType(node: Handle<Node>, kind: Out<Kind>) {
        kind.set(node.get()?.work()?.kind())
    }

    #[since(13010 = "")]
    fn cuGraphNodeGetContainingGraph(node: Handle<Node>, graph: Out<Handle<Graph>>) {
        graph.set(node.get()?.graph.handle())
    }

    #[since(13010 = "")]
    fn cuGraphNodeGetLocalId(node: Handle<Node>, id: Out<u32>) {
        id.set(node.get()?.local_id)
    }

    #[since(13010 = "")]
    fn cuGraphNodeGetToolsId(node: Handle<Node>, id: Out<u64>) {
        let node = node.get()?;
        id.set(u64::from(node.graph.id) << u32::BITS | u64::from(node.local_id))
    }

    #[since(11000 = "")]
    fn cuGraphKernelNodeGetAttribute(node: Handle<Node>, id: u32, value: Out<AttributeValue>) {
        value.set(node.get()?.kernel()?.attribute(kernel_attribute(id)?))
    }

    #[since(11000 = "")]
    fn cuGraphKernelNodeSetAttribute(node: Handle<Node>, id: u32, value: In<AttributeValue>) {
        node.get()?.set_attribute(kernel_attribute(id)?, value.get()?)
    }

    #[since(11000 = "")]
    fn cuGraphKernelNodeCopyAttributes(to: Handle<Node>, from: Handle<Node>) {
        to.get()?.copy_attributes(&*from.get()?)
    }
}

/// Adds a node, and gives its work.
fn add(
    node: NodesOut,
    graph: Handle<Graph>,
    (after, data, count): (Nodes, In<EdgeData>, usize),
    work: impl FnOnce(Place) -> Result<Work>,
) -> Result<Work> {
    let (graph, node) = (graph.get()?, node.required()?);
    let after = dependencies(after, data, count)?;
    let added = graph.add(&after, || work(Some((&graph, &after))))?;
    node.set(added)?;
    added.get()?.work()
}

/// Lets through the launch attributes that a node can have.
fn kernel_attribute(id: u32) -> Result<u32> {
    const OF_NODES: [u32; 13] = [1, 2, 4, 5, 8, 9, 10, 11, 13, 14, 16, 17, 18];
    (OF_NODES.contains(&id).then_some(id)).ok_or(Error::InvalidValue)
}
