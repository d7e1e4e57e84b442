//! Stream capture.

use telewarp_shim::graph::capture::{self, Mode, Status};
use telewarp_shim::graph::{EdgeData, Graph, Node};
use telewarp_shim::stream::Stream;
use telewarp_shim::{Error, Handle, Result};

use super::{Nodes, dependencies, is_set};
use crate::abi::{In, Out};
use crate::export::exports;

const REPLACE_DEPENDENCIES: u32 = 1;

/// The calls whose effect a graph would not repeat, which a capture's mode may forbid.
const UNREPEATABLE: [&str; 9] = [
    "cuMemAlloc",
    "cuMemAllocHost",
    "cuMemAllocManaged",
    "cuMemAllocPitch",
    "cuMemFree",
    "cuMemFreeHost",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
];

/// Refuses a call that is not allowed during the captures that are under way.
#[inline]
pub fn admit(name: &str) -> Result {
    if capture::any() && UNREPEATABLE.contains(&name) {
        return capture::check_unrepeatable();
    }
    Ok(())
}

/// Where `cuStreamGetCaptureInfo` puts what it says of an active capture.
struct Answers {
    id: Out<u64>,
    graph: Out<Handle<Graph>>,
    nodes: Out<*const Handle<Node>>,
    data: Out<*const EdgeData>,
    count: Out<usize>,
}

impl Answers {
    const NONE: Self = Self {
        id: Out::NULL,
        graph: Out::NULL,
        nodes: Out::NULL,
        data: Out::NULL,
        count: Out::NULL,
    };

    fn give(self, stream: &Stream, status: Out<u32>) -> Result {
        let [nodes, data] = [self.nodes.required().is_ok(), self.data.required().is_ok()];
        if data && !nodes {
            return Err(Error::InvalidValue);
        }
        let progress = match stream.capture_status(nodes)? {
            Status::None => return status.set(0),
            Status::Active(progress) => status.set(1).map(|()| progress)?,
            Status::Invalidated => return status.set(2),
        };
        if nodes && !data && !progress.is_plain {
            return Err(Error::LossyQuery);
        }
        self.id.offer(progress.id);
        self.graph.offer(progress.graph);
        self.nodes.offer(progress.nodes);
        self.data.offer(progress.data);
        self.count.offer(progress.count);
        Ok(())
    }
}

exports!(
    #[since(10000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamBeginCapture(stream: Handle<Stream>) {
        default.or(stream)?.begin_capture(Mode::Global, None)
    }

    #[since(10010 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamBeginCapture(stream: Handle<Stream>, mode: u32) {
        default.or(stream)?.begin_capture(Mode::new(mode)?, None)
    }

    #[since(12030 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamBeginCaptureToGraph(
        stream: Handle<Stream>,
        graph: Handle<Graph>,
        after: Nodes,
        data: In<EdgeData>,
        count: usize,
        mode: u32,
    ) {
        let into = (graph.get()?, dependencies(after, data, count)?);
        (default.or(stream)?).begin_capture(Mode::new(mode)?, Some(into))
    }

    #[since(10000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamEndCapture(stream: Handle<Stream>, graph: Out<Handle<Graph>>) {
        graph.offer(Handle::NULL);
        graph.offer(default.or(stream)?.end_capture()?);
        Ok(())
    }

    #[since(10000 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamIsCapturing(stream: Handle<Stream>, status: Out<u32>) {
        Answers::NONE.give(&default.or(stream)?, status)
    }

    #[since(10010 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetCaptureInfo(stream: Handle<Stream>, status: Out<u32>, id: Out<u64>) {
        let answers = Answers {
            id,
            ..Answers::NONE
        };
        answers.give(&default.or(stream)?, status)
    }

    #[since(11030 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetCaptureInfo(
        stream: Handle<Stream>,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle<Graph>>,
        nodes: Out<*const Handle<Node>>,
        count: Out<usize>,
    ) {
        let answers = Answers {
            id,
            graph,
            nodes,
            data: Out::NULL,
            count,
        };
        answers.give(&default.or(stream)?, status)
    }

    #[since(12030 = "_v3")]
    #[per_thread("_ptsz", default)]
    fn cuStreamGetCaptureInfo(
        stream: Handle<Stream>,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle<Graph>>,
        nodes: Out<*const Handle<Node>>,
        data: Out<*const EdgeData>,
        count: Out<usize>,
    ) {
        let answers = Answers {
            id,
            graph,
            nodes,
            data,
            count,
        };
        answers.give(&default.or(stream)?, status)
    }

    #[since(11030 = "")]
    #[per_thread("_ptsz", default)]
    fn cuStreamUpdateCaptureDependencies(
        stream: Handle<Stream>,
        nodes: Nodes,
        count: usize,
        flags: u32,
    ) {
        let nodes = dependencies(nodes, In::NULL, count)?;
        (default.or(stream)?).follow_in_capture(&nodes, is_set(flags, REPLACE_DEPENDENCIES)?)
    }

    #[since(12030 = "_v2")]
    #[per_thread("_ptsz", default)]
    fn cuStreamUpdateCaptureDependencies(
        stream: Handle<Stream>,
        nodes: Nodes,
        data: In<EdgeData>,
        count: usize,
        flags: u32,
    ) {
        let nodes = dependencies(nodes, data, count)?;
        (default.or(stream)?).follow_in_capture(&nodes, is_set(flags, REPLACE_DEPENDENCIES)?)
    }

    #[since(10010 = "")]
    fn cuThreadExchangeStreamCaptureMode(mode: In<u32>) {
        mode.rewrite(0).set(Mode::new(mode.get()?)?.exchange())
    }
);
