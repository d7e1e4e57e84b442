//! A graph as text for Graphviz.

use std::path::Path;

use super::Graph;
use super::work::{Kind, Work};
use crate::{Error, Result};

/// Those of `CUgraphDebugDot_flags` that concern every node.
const VERBOSE: u32 = 1;
const HANDLES: u32 = 1 << 10;

impl Graph {
    /// Writes it to a file, with the details that `flags` ask for.
    pub fn write_dot(&self, path: &Path, flags: u32) -> Result {
        let text = format!("digraph dot {{\n{}}}\n", self.cluster(flags));
        std::fs::write(path, text).map_err(|_| Error::OperatingSystem)
    }

    fn cluster(&self, flags: u32) -> String {
        let (id, entries) = (self.id, self.entries());
        let mut text = format!("subgraph cluster_{id} {{\nlabel=\"graph_{id}\";\n");
        for (index, entry) in entries.iter().enumerate() {
            let (name, flag) = name_and_flag(entry.work.kind());
            let mut lines = vec![format!("{index}: {name}")];
            if let Work::Kernel(call) = &entry.work {
                lines.push(call.function.kernel.signature.name.clone());
            }
            lines.extend((entry.work.graphs().iter()).map(|it| format!("graph_{}", it.id)));
            lines.extend(details(&entry.work).filter(|_| flags & (VERBOSE | flag) != 0));
            if flags & (VERBOSE | HANDLES) != 0 {
                lines.push(format!("handle {:#x}", entry.node.0));
            }
            let escape = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"");
            let label = lines.iter().map(escape).collect::<Vec<_>>().join("\\n");
            text += &format!("node_{:x} [shape=box label=\"{label}\"];\n", entry.node.0);
        }
        for edge in self.edges() {
            text += &format!("node_{:x} -> node_{:x};\n", edge.from.node.0, edge.to.0);
        }
        let nested = entries.iter().flat_map(|entry| entry.work.graphs());
        nested.fold(text + "}\n", |text, graph| text + &graph.cluster(flags))
    }
}

/// A kind's name, and the flag that asks for its details.
fn name_and_flag(kind: Kind) -> (&'static str, u32) {
    match kind {
        Kind::Kernel => ("KERNEL", 1 << 2),
        Kind::Copy => ("MEMCPY", 1 << 3),
        Kind::Fill => ("MEMSET", 1 << 4),
        Kind::Host => ("HOST", 1 << 5),
        Kind::Child => ("GRAPH", 0),
        Kind::Empty => ("EMPTY", 0),
        Kind::Wait => ("EVENT_WAIT", 1 << 6),
        Kind::Record => ("EVENT_RECORD", 1 << 6),
        Kind::Allocate => ("MEM_ALLOC", 1 << 11),
        Kind::Free => ("MEM_FREE", 1 << 12),
        Kind::Operations => ("BATCH_MEM_OP", 1 << 13),
        Kind::Conditional => ("CONDITIONAL", 1 << 15),
    }
}

fn details(work: &Work) -> Option<String> {
    Some(match work {
        Work::Kernel(call) => {
            let (grid, block) = (call.shape.grid, call.shape.block);
            format!(
                "<<<{grid:?}, {block:?}, {}>>>",
                call.shape.dynamic_shared_bytes
            )
        }
        Work::Copy(_, copy, _) => {
            let [from, to] = [copy.from, copy.to].map(|side| side.start.address().0);
            let size = [copy.extent.row_bytes, copy.extent.rows, copy.extent.slices];
            format!("{size:?} from {from:#x} to {to:#x}")
        }
        Work::Fill(_, fill) => {
            let size = [fill.element_bytes.into(), fill.row_elements, fill.rows];
            format!(
                "{size:?} at {} with {:#x}",
                fill.start.address(),
                fill.value
            )
        }
        Work::Host(function, data) => format!("{:p}({data:#x})", *function),
        Work::Wait(event) | Work::Record(event) => format!("event {:#x}", event.0),
        Work::Allocate(block, bytes, _) => format!("{bytes} bytes at {}", block.start()),
        Work::Free(block) => block.start().to_string(),
        Work::Operations(_, batch) => format!("{} operations", batch.parameters().len()),
        Work::Conditional(it) => format!("decided at {}", it.condition.address()),
        _ => return None,
    })
}
