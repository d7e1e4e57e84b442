//! Collectives, and transfers between two ranks.

use telewarp_shim::Handle;
use telewarp_shim::host::Pointer;
use telewarp_shim::nccl::{self, Call, Communicator, Function, Result};
use telewarp_shim::stream::Stream;

use super::config::Versioned;
use super::{Comm, reported};

/// The arguments that say which elements move: from where, to where, how many, of what type.
struct Data(Pointer, Pointer, u64, i32);

/// Where an operation runs, and how.
struct Route(Comm, Handle<Stream>, Versioned);

fn enqueue(function: Function, data: Data, route: Route) -> Result {
    let (Data(send, receive, count, data_type), Route(comm, stream, config)) = (data, route);
    nccl::in_group(|| {
        Communicator::find(comm)?.enqueue(Call {
            function,
            send: send.address(),
            receive: receive.address(),
            count,
            data_type,
            stream,
            launched: config.launch_event()?,
        })
    })
}

/// Defines the functions of two buffers, without and with a configuration, and then those of one.
/// Each has the listed arguments between its data type and its communicator.
macro_rules! operations {
    (
        $($plain:ident $configured:ident($($own:ident),*) => $function:ident;)*
        @one_buffer
        $($single:ident($rank:ident) => $transfer:ident;)*
    ) => {
        reported!(
            $(
                fn $plain(
                    send: Pointer, receive: Pointer, count: u64, data_type: i32, $($own: i32,)*
                    comm: Comm, stream: Handle<Stream>,
                ) {
                    let data = Data(send, receive, count, data_type);
                    let route = Route(comm, stream, Versioned::NULL);
                    enqueue(Function::$function { $($own),* }, data, route)
                }

                fn $configured(
                    send: Pointer, receive: Pointer, count: u64, data_type: i32, $($own: i32,)*
                    comm: Comm, stream: Handle<Stream>, config: Versioned,
                ) {
                    let data = Data(send, receive, count, data_type);
                    enqueue(Function::$function { $($own),* }, data, Route(comm, stream, config))
                }
            )*
            $(
                fn $single(
                    buffer: Pointer, count: u64, data_type: i32, $rank: i32,
                    comm: Comm, stream: Handle<Stream>,
                ) {
                    let data = Data(buffer, buffer, count, data_type);
                    let route = Route(comm, stream, Versioned::NULL);
                    enqueue(Function::$transfer { $rank }, data, route)
                }
            )*
        );
    };
}

operations! {
    ncclAllReduce ncclAllReduceConfig(op) => AllReduce;
    ncclReduceScatter ncclReduceScatterConfig(op) => ReduceScatter;
    ncclReduce ncclReduceConfig(op, root) => Reduce;
    ncclBroadcast ncclBroadcastConfig(root) => Broadcast;
    ncclAllGather ncclAllGatherConfig() => AllGather;
    ncclAlltoAll ncclAlltoAllConfig() => AllToAll;
    ncclGather ncclGatherConfig(root) => Gather;
    ncclScatter ncclScatterConfig(root) => Scatter;
    @one_buffer
    ncclBcast(root) => Broadcast;
    ncclSend(peer) => Send;
    ncclRecv(peer) => Receive;
}
