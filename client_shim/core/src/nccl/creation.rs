//! Ids, and the ways in which a communicator comes to be.

use std::sync::Arc;
use std::time::Duration;

use telewarp_collective::{Join, LIBRARY, MAX_RANKS, NewId, Place, Split};
use telewarp_protocol::command::AskLibrary;
use telewarp_protocol::{environment, frame};

use super::communicator::read;
use super::group::{self, Task};
use super::{Communicator, Fault, Result, Status, UniqueId};
use crate::blas::context_in_use;
use crate::context::{self, Context, Primary};
use crate::device::{Device, Ordinal};
use crate::stream::host_work;
use crate::{Error, Handle, driver};

/// How long a rank waits for the others, as in `90s`.
const TIMEOUT_VARIABLE: &str = "TELEWARP_NCCL_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// `NCCL_SPLIT_NOCOLOR`.
const NO_COLOR: i32 = -1;

/// What a program's configuration says of blocking, if anything.
#[derive(Clone, Copy, Default)]
pub struct Blocking(pub Option<bool>);

impl Blocking {
    /// As in NCCL, the environment has the last word.
    fn or(self, default: bool) -> bool {
        match setting("NCCL_COMM_BLOCKING").as_deref() {
            Some("0") => false,
            Some("1") => true,
            _ => self.0.unwrap_or(default),
        }
    }
}

fn setting(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(environment::trim(&value.to_string_lossy()).to_owned()).filter(|it| !it.is_empty())
}

/// Reads a time limit, in milliseconds. A bare number is of seconds.
fn parse_timeout(text: Option<&str>) -> Result<u64> {
    let seconds = |text: &str| text.parse().map(Duration::from_secs).ok();
    let parse = |text| seconds(text).or_else(|| humantime::parse_duration(text).ok());
    let time = text.map_or(Some(DEFAULT_TIMEOUT), parse);
    let milliseconds = time.and_then(|time| u64::try_from(time.as_millis()).ok());
    milliseconds.filter(|&it| it > 0).ok_or_else(|| {
        Status::INVALID_USAGE.because(format_args!(
            "{TIMEOUT_VARIABLE} is {:?}, which is not a time; write one like 90s or 10m",
            text.unwrap_or_default()
        ))
    })
}

fn check_library(device: &Device) -> Result {
    if device.has_library(LIBRARY) {
        return Ok(());
    }
    Err(Status::SYSTEM.because(format_args!(
        "the node of device {} has no RCCL; ask the pool's operator to install it",
        device.ordinal.0
    )))
}

/// Makes an id for ranks to meet by, on the node of the calling thread's device or else the first
/// device's. It makes no context.
pub fn new_id() -> Result<UniqueId> {
    host_work::may_wait()?;
    let device = context::device_of(Handle::NULL).or_else(|_| Ordinal(0).get())?;
    check_library(device)?;
    let worker = driver()?.worker_for_new_context(device.node)?;
    let request = frame::to_bytes(&NewId);
    read(worker.link().call(&AskLibrary { request }))
}

fn place(rank: i32, ranks: i32) -> Result<Place> {
    let place = Place {
        rank: rank as u32,
        ranks: ranks as u32,
    };
    place.is_valid().then_some(place).ok_or_else(|| {
        Status::INVALID_ARGUMENT.because(format_args!(
            "there can be no rank {rank} of {ranks}; ranks count from 0, and there may be \
             1 to {MAX_RANKS}"
        ))
    })
}

impl Communicator {
    /// Makes a rank on the calling thread's device. `give` gets its handle before anything waits,
    /// so that another thread can abort it, and the null handle if it then fails.
    pub fn join(
        id: UniqueId,
        (rank, ranks): (i32, i32),
        blocking: Blocking,
        give: impl Fn(Handle<Self>),
    ) -> Result {
        give(Handle::NULL);
        let place = place(rank, ranks)?;
        let task = Self::joining(context_in_use()?, id, place, blocking.or(true))?;
        make(vec![task], |_, handle| give(handle))
    }

    /// Makes a rank on each of some devices, which may be on several nodes. `give` also gets the
    /// rank.
    pub fn join_all(
        ranks: i32,
        ordinal: impl Fn(usize) -> Result<Ordinal>,
        give: impl Fn(usize, Handle<Self>),
    ) -> Result {
        let miscount = |_| {
            Status::INVALID_ARGUMENT.because(format_args!(
                "the number of devices is {ranks}, and must be 1 to {MAX_RANKS}"
            ))
        };
        let ranks = place(0, ranks).map_err(miscount)?.ranks;
        let mut devices = Vec::<&'static Device>::new();
        for rank in 0..ranks as usize {
            let ordinal = ordinal(rank)?;
            let device = ordinal.get().map_err(|error| match error {
                Error::InvalidDevice => Status::INVALID_ARGUMENT
                    .because(format_args!("there is no device {}", ordinal.0)),
                other => other.into(),
            })?;
            if devices.iter().any(|it| it.ordinal.0 == ordinal.0) {
                return Err(Status::INVALID_USAGE.because(format_args!(
                    "device {} is listed twice, and can have only one rank",
                    ordinal.0
                )));
            }
            check_library(device)?;
            devices.push(device);
        }
        let activate = |device| Primary::retain(device)?.get();
        let contexts = devices.into_iter().map(activate);
        let (contexts, id) = (contexts.collect::<crate::Result<Vec<_>>>()?, new_id()?);
        let task = |(context, rank)| Self::joining(context, id, Place { rank, ranks }, true);
        let tasks = contexts.into_iter().zip(0..).map(task);
        make(tasks.collect::<Result<_>>()?, give)
    }

    fn joining(context: Arc<Context>, id: UniqueId, place: Place, blocks: bool) -> Result<Task> {
        check_library(context.device)?;
        let timeout_ms = parse_timeout(setting(TIMEOUT_VARIABLE).as_deref())?;
        let new = Self::register(context, blocks);
        if new.has_neighbour() {
            let apart = new.context.worker.promises.keep_contexts_apart();
            apart.inspect_err(|_| new.forget())?;
        }
        let question = Join {
            communicator: new.id,
            context: new.context.id,
            id,
            place,
            timeout_ms,
        };
        Ok(Task::Join(new, Box::new(question)))
    }

    /// Makes a communicator of the ranks that give the same colour, as [`join`](Self::join) does.
    pub fn split(
        self: Arc<Self>,
        (color, key): (i32, i32),
        blocking: Blocking,
        give: impl Fn(Handle<Self>),
    ) -> Result {
        give(Handle::NULL);
        self.place_for_work()?;
        if color < NO_COLOR {
            return Err(Status::INVALID_ARGUMENT.because(format_args!(
                "the colour {color} is negative, and is not NCCL_SPLIT_NOCOLOR"
            )));
        }
        let color = (color != NO_COLOR).then_some(color);
        let is_blocking = blocking.or(self.is_blocking);
        let new = color.map(|_| Self::register(self.context.clone(), is_blocking));
        let unused = || telewarp_collective::CommunicatorId(crate::handle::unique());
        let question = Split {
            parent: self.id,
            communicator: new.as_ref().map_or_else(unused, |new| new.id),
            color,
            key,
        };
        make(vec![Task::Split(self, new, question)], |_, it| give(it))
    }
}

/// Runs tasks that make communicators, as one group, and aborts what they made if that fails.
fn make(tasks: Vec<Task>, give: impl Fn(usize, Handle<Communicator>)) -> Result {
    let handle = |task: &Task| task.made().map_or(Handle::NULL, |it| it.handle());
    let handles: Vec<_> = tasks.iter().map(handle).collect();
    (handles.iter().enumerate()).for_each(|(index, &handle)| give(index, handle));
    let abandon = |fault: &Fault| {
        if fault.status != Status::IN_PROGRESS {
            for (index, &handle) in handles.iter().enumerate() {
                // The program may have aborted it already.
                let _ = Communicator::abort(handle);
                give(index, Handle::NULL);
            }
        }
    };
    group::add_tasks(tasks).inspect_err(abandon)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_a_positive_time() {
        let good = [None, Some("90s"), Some("90"), Some("1m 500ms")];
        let read = good.map(|text| parse_timeout(text).unwrap());
        assert_eq!(read, [600_000, 90_000, 90_000, 60_500]);
        for bad in ["0", "0s", "-1", "soon", "18446744073709551615"] {
            let fault = parse_timeout(Some(bad)).unwrap_err();
            assert!(fault.message.contains(TIMEOUT_VARIABLE), "{bad}");
        }
    }
}
