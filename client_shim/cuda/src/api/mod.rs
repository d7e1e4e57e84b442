//! The exported functions, by family, and the table that `cuGetProcAddress` searches.

mod array;
mod batch;
mod context;
mod copy;
mod device;
mod event;
mod function;
mod graph;
mod ipc;
mod jit;
mod launch;
mod link;
mod logs;
mod managed;
mod memory;
mod module;
mod pool;
mod process;
mod resources;
mod staged_launch;
mod stream;
mod stream_controls;
mod texture;
mod unsupported;
mod virtual_memory;

pub use self::graph::capture::admit;
pub use self::process::start;

use crate::export::{Code, Entry};

const FAMILIES: &[&[&[Entry]]] = &[
    array::ENTRIES,
    batch::ENTRIES,
    context::ENTRIES,
    copy::ENTRIES,
    device::ENTRIES,
    event::ENTRIES,
    function::ENTRIES,
    graph::ENTRIES,
    graph::capture::ENTRIES,
    graph::executable::ENTRIES,
    graph::nodes::ENTRIES,
    ipc::ENTRIES,
    launch::ENTRIES,
    link::ENTRIES,
    logs::ENTRIES,
    managed::ENTRIES,
    memory::ENTRIES,
    module::ENTRIES,
    pool::ENTRIES,
    process::ENTRIES,
    resources::ENTRIES,
    staged_launch::ENTRIES,
    stream::ENTRIES,
    texture::ENTRIES,
    texture::reference::ENTRIES,
    stream_controls::ENTRIES,
    virtual_memory::ENTRIES,
];

/// `CUdriverProcAddressQueryResult`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Lookup {
    Found,
    NoSuchSymbol,
    VersionTooOld,
}

/// The newest form of a function that a CUDA version knows, or else the stub that refuses it.
fn find(name: &str, version: i32, per_thread: bool) -> Result<Code, Lookup> {
    let functions = FAMILIES.iter().copied().flatten();
    let mut forms = functions.filter(|forms| forms[0].name == name).peekable();
    let absent = match forms.peek() {
        Some(_) => Lookup::VersionTooOld,
        None => Lookup::NoSuchSymbol,
    };
    let usable = |entry: &&Entry| entry.since <= version && (per_thread || !entry.per_thread);
    let best = forms.copied().flatten().filter(usable);
    let best = best.max_by_key(|entry| (entry.since, entry.per_thread));
    let stub = || unsupported::STUBS.iter().find(|stub| stub.0 == name);
    (best.map(|entry| entry.code))
        .or_else(|| stub().map(|stub| stub.1))
        .ok_or(absent)
}
