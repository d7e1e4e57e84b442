//! Instantiating graphs, launching them, and updating them.

use telewarp_shim::graph::{Executable, Fault, Graph, Node, Refusal};
use telewarp_shim::stream::Stream;
use telewarp_shim::{Error, Handle, Result};

use super::NodesOut;
use crate::abi::{In, Out};
use crate::export::exports;

/// The flag that only `cuGraphInstantiateWithParams` takes.
const UPLOAD: u64 = 2;

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Instantiation {
    flags: u64,
    upload_stream: Handle<Stream>,
    node: Handle<Node>,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
struct UpdateResult {
    result: u32,
    node: Handle<Node>,
    dependency: Handle<Node>,
}

exports!(
    #[since(10000 = "", 11000 = "_v2")]
    fn cuGraphInstantiate(
        executable: Out<Handle<Executable>>,
        graph: Handle<Graph>,
        node: NodesOut,
        log: Out<u8>,
        log_bytes: usize,
    ) {
        let outcome = instantiate(executable, graph, 0);
        let refusal = outcome.as_ref().err();
        node.offer(refusal.map_or(Handle::NULL, |it| it.node));
        // The log is optional.
        let _ = log.set_text(log_bytes, refusal.map_or("", |it| explain(it.fault).1));
        Ok(outcome.map(drop)?)
    }

    #[since(11040 = "")]
    fn cuGraphInstantiateWithFlags(
        executable: Out<Handle<Executable>>,
        graph: Handle<Graph>,
        flags: u64,
    ) {
        Ok(instantiate(executable, graph, flags).map(drop)?)
    }

    #[since(12000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuGraphInstantiateWithParams(
        executable: Out<Handle<Executable>>,
        graph: Handle<Graph>,
        parameters: In<Instantiation>,
    ) {
        let how = parameters.get()?;
        let stream = (how.flags & UPLOAD != 0).then(|| default.or(how.upload_stream));
        let stream = stream.transpose()?;
        let outcome = instantiate(executable, graph, how.flags & !UPLOAD);
        let refusal = outcome.as_ref().err();
        parameters.rewrite(0).set(Instantiation {
            node: refusal.map_or(Handle::NULL, |it| it.node),
            result: refusal.map_or(0, |it| explain(it.fault).0),
            ..how
        })?;
        let executable = outcome?.get()?;
        stream.map_or(Ok(()), |stream| executable.upload(&stream))
    }

    #[since(10000 = "")]
    fn cuGraphExecDestroy(executable: Handle<Executable>) {
        Executable::destroy(executable)
    }

    #[since(12000 = "")]
    fn cuGraphExecGetFlags(executable: Handle<Executable>, flags: Out<u64>) {
        flags.set(executable.get()?.flags)
    }

    #[since(13010 = "")]
    fn cuGraphExecGetId(executable: Handle<Executable>, id: Out<u32>) {
        id.set(executable.get()?.id)
    }

    #[since(11010 = "")]
    #[per_thread("_ptsz", default)]
    fn cuGraphUpload(executable: Handle<Executable>, stream: Handle<Stream>) {
        executable.get()?.upload(&default.or(stream)?)
    }

    #[since(10000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuGraphLaunch(executable: Handle<Executable>, stream: Handle<Stream>) {
        executable.get()?.launch(&default.or(stream)?)
    }

    #[since(10020 = "")]
    fn cuGraphExecUpdate(
        executable: Handle<Executable>,
        graph: Handle<Graph>,
        node: NodesOut,
        result: Out<u32>,
    ) {
        result.required()?;
        update(executable, graph, |found| {
            node.offer(found.node);
            result.offer(found.result);
        })
    }

    #[since(12000 = "_v2")]
    fn cuGraphExecUpdate(
        executable: Handle<Executable>,
        graph: Handle<Graph>,
        result: Out<UpdateResult>,
    ) {
        result.required()?;
        update(executable, graph, |found| result.offer(found))
    }

    #[since(11060 = "")]
    fn cuGraphNodeSetEnabled(executable: Handle<Executable>, node: Handle<Node>, enabled: u32) {
        executable.get()?.set_enabled(node, enabled != 0)
    }

    #[since(11060 = "")]
    fn cuGraphNodeGetEnabled(
        executable: Handle<Executable>,
        node: Handle<Node>,
        enabled: Out<u32>,
    ) {
        enabled.set(executable.get()?.is_enabled(node)?.into())
    }
);

fn instantiate(
    executable: Out<Handle<Executable>>,
    graph: Handle<Graph>,
    flags: u64,
) -> std::result::Result<Handle<Executable>, Refusal> {
    executable.required()?;
    Executable::create(&*graph.get()?, flags).inspect(|&made| executable.offer(made))
}

/// The `CUgraphInstantiateResult` of a fault, and a line for the log.
fn explain(fault: Fault) -> (u32, &'static str) {
    match fault {
        Fault::Cycle => (2, "the graph has a cycle"),
        Fault::Operation => (3, "a node cannot run where it is"),
        Fault::Contexts => (4, "a conditional node's body uses another context"),
        Fault::UnusedCondition => (5, "a conditional handle has no node"),
        _ => (1, "the graph or one of its nodes is invalid"),
    }
}

fn update(
    executable: Handle<Executable>,
    graph: Handle<Graph>,
    report: impl FnOnce(UpdateResult),
) -> Result {
    let attempt = || executable.get()?.update(&*graph.get()?);
    let refusal = attempt().err();
    let (result, outcome) = match refusal.as_ref().map(|it| it.fault) {
        None => (0, Ok(())),
        Some(Fault::Failed(error)) => (1, Err(error)),
        Some(fault) => {
            let result = match fault {
                Fault::Topology | Fault::Cycle => 2,
                Fault::NodeType => 3,
                Fault::Parameters => 5,
                Fault::Function => 7,
                Fault::Attributes => 8,
                _ => 6,
            };
            (result, Err(Error::GraphExecUpdateFailure))
        }
    };
    report(UpdateResult {
        result,
        node: refusal.as_ref().map_or(Handle::NULL, |it| it.node),
        dependency: refusal.map_or(Handle::NULL, |it| it.dependency),
    });
    outcome
}
