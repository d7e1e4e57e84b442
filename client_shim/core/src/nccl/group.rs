//! Groups. A thread's calls gather until its outermost group ends, and then start together. A call
//! outside any group is a group of its own.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use telewarp_collective::{Join, Split};

use super::launch::{self, Queued};
use super::{Communicator, Fault, Result, Status};
use crate::stream::host_work;

thread_local! {
    /// It has no destructor, so that exit handlers can use it. It owns nothing between groups.
    static OPEN: ManuallyDrop<RefCell<Group>> =
        const { ManuallyDrop::new(RefCell::new(Group::EMPTY)) };
}

struct Group {
    depth: u32,
    /// The first fault of a call in it. Nothing of such a group starts.
    fault: Option<Fault>,
    operations: Vec<Queued>,
    tasks: Vec<Task>,
}

/// A step in a communicator's life, which a worker answers.
pub(super) enum Task {
    Join(Arc<Communicator>, Box<Join>),
    /// The parent, and the new one if there is a colour.
    Split(Arc<Communicator>, Option<Arc<Communicator>>, Split),
    Finalize(Arc<Communicator>),
    Destroy(Arc<Communicator>),
}

impl Task {
    /// The communicator whose mode says whether the call waits.
    fn subject(&self) -> &Arc<Communicator> {
        let (Self::Join(it, _) | Self::Split(it, ..) | Self::Finalize(it) | Self::Destroy(it)) =
            self;
        it
    }

    /// The communicator that it makes.
    pub fn made(&self) -> Option<&Arc<Communicator>> {
        match self {
            Self::Join(new, _) => Some(new),
            Self::Split(_, new, _) => new.as_ref(),
            _ => None,
        }
    }

    fn start(&self) {
        let (subject, made) = (self.subject(), self.made().cloned());
        let about = Vec::from_iter(made.iter().chain([subject]).cloned());
        let seat = move |place| {
            made.iter()
                .for_each(|it| it.state.lock().place = Some(place))
        };
        // A task starts after its subject's earlier ones, whose faults have been reported.
        let _ = subject.wait();
        match self {
            Self::Join(_, question) => subject.ask(&**question, about, seat),
            Self::Split(.., question) => subject.ask(question, about, seat),
            Self::Finalize(_) => subject.start_finalizing(),
            Self::Destroy(_) => subject.start_destroying(),
        }
    }

    fn finish(&self) -> Result {
        match self {
            Self::Destroy(it) => it.finish_destroying(),
            _ if self.subject().is_blocking => {
                let made = self.made().map_or(Ok(()), |it| it.wait());
                self.subject().wait().and(made)
            }
            _ => Err(Status::IN_PROGRESS.because("")),
        }
    }
}

impl Group {
    const EMPTY: Self = Self {
        depth: 0,
        fault: None,
        operations: Vec::new(),
        tasks: Vec::new(),
    };

    fn run(self) -> Result {
        let started = match self.fault {
            Some(fault) => Err(fault),
            None if self.tasks.is_empty() => return launch::launch(self.operations),
            None => (host_work::may_wait().map_err(Fault::from))
                .and_then(|()| launch::launch(self.operations)),
        };
        if let Err(fault) = &started {
            (self.tasks.iter().filter_map(Task::made)).for_each(|it| it.give_up(fault));
            return started;
        }
        // Every communicator's first task starts before any one's second, which has to wait.
        let mut turns = rustc_hash::FxHashMap::default();
        let mut tasks = self.tasks;
        tasks.sort_by_cached_key(|task| {
            *(turns.entry(task.subject().id).and_modify(|it| *it += 1)).or_insert(0)
        });
        tasks.iter().for_each(Task::start);
        let faults = tasks.iter().filter_map(|task| task.finish().err());
        let worst = faults.min_by_key(|fault| fault.status == Status::IN_PROGRESS);
        worst.map_or(Ok(()), Err)
    }
}

/// Begins a group, or one inside the calling thread's.
pub fn start_group() {
    OPEN.with(|open| open.borrow_mut().depth += 1);
}

/// Ends the innermost group, and gives the whole if that was the outermost.
fn close() -> Result<Option<Group>> {
    OPEN.with(|open| {
        let mut open = open.borrow_mut();
        let unmatched = || Status::INVALID_USAGE.because("this thread has no group to end");
        open.depth = open.depth.checked_sub(1).ok_or_else(unmatched)?;
        Ok((open.depth == 0).then(|| std::mem::replace(&mut *open, Group::EMPTY)))
    })
}

/// Ends a group. The outermost one's end starts all its calls.
pub fn end_group() -> Result {
    close()?.map_or(Ok(()), Group::run)
}

/// Ends a group as one that has failed, so that none of its calls start.
pub fn discard_group(fault: Fault) -> Result {
    let failed = in_group(|| Err(fault));
    end_group().and(failed)
}

/// Makes a call that can be part of a group, which fails if the call does.
pub fn in_group(call: impl FnOnce() -> Result) -> Result {
    call().inspect_err(|fault| {
        OPEN.with(|open| {
            let mut open = open.borrow_mut();
            if open.depth > 0 {
                open.fault.get_or_insert_with(|| fault.clone());
            }
        });
    })
}

fn add(change: impl FnOnce(&mut Group)) -> Result {
    start_group();
    OPEN.with(|open| change(&mut open.borrow_mut()));
    end_group()
}

pub(super) fn add_operation(operation: Queued) -> Result {
    add(|group| group.operations.push(operation))
}

pub(super) fn add_tasks(tasks: impl IntoIterator<Item = Task>) -> Result {
    add(|group| group.tasks.extend(tasks))
}

pub(super) fn add_task(task: Task) -> Result {
    add_tasks([task])
}
