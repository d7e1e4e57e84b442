//! Groups: the calls that a thread has made and that start together.
//!
//! A call outside a group is a group of one. Whatever needs other ranks (joining, splitting, a
//! first use of a link) blocks the thread that ends the group, or goes on in the background if the
//! communicators are non-blocking. Each communicator waits on a thread of its own, which is why one
//! thread can drive several ranks in a group, and deadlocks without one.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;

use telewarp_emulator_blas::Stream;

use crate::communicator::Communicator;
use crate::error::{Error, Result, invalid};
use crate::kernel::Kernel;
use crate::operation::Operation;

/// Work on the host that may wait for other ranks.
type Job = Box<dyn FnOnce(&Communicator) -> Result + Send>;

#[derive(Default)]
pub struct Group {
    depth: usize,
    /// A call that fails spoils its whole group.
    failure: Option<Error>,
    parts: Vec<Part>,
}

/// What a group holds for one communicator.
pub struct Part {
    communicator: Arc<Communicator>,
    jobs: Vec<Job>,
    operations: Vec<Operation>,
    streams: Vec<Stream>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub fn end() -> Result {
    let outermost = GROUP.with_borrow_mut(|group| {
        let unopened = || Error::InvalidUsage.because("ncclGroupEnd: not in a group call");
        group.depth = group.depth.checked_sub(1).ok_or_else(unopened)?;
        Ok((group.depth == 0).then(|| std::mem::take(group)))
    })?;
    outermost.map_or(Ok(()), Group::launch)
}

/// Makes one call, which adds its work to the thread's group.
pub fn call(add: impl FnOnce(&mut Group) -> Result) -> Result {
    start();
    let added = GROUP.with_borrow_mut(|group| {
        add(group).inspect_err(|error| group.failure = group.failure.or(Some(*error)))
    });
    let ended = end();
    added.and(ended)
}

impl Group {
    pub fn part(&mut self, communicator: &Arc<Communicator>) -> Result<&mut Part> {
        let differs = |part: &Part| part.communicator.blocking != communicator.blocking;
        if self.parts.first().is_some_and(differs) {
            return Err(invalid(
                "a group cannot mix blocking and non-blocking communicators",
            ));
        }
        let same = |part: &Part| part.communicator.handle == communicator.handle;
        let index = self.parts.iter().position(same).unwrap_or_else(|| {
            self.parts.push(Part {
                communicator: Arc::clone(communicator),
                jobs: Vec::new(),
                operations: Vec::new(),
                streams: Vec::new(),
            });
            self.parts.len() - 1
        });
        Ok(&mut self.parts[index])
    }

    fn launch(mut self) -> Result {
        if let Some(error) = self.failure {
            return Err(error);
        }
        let kernels = self.parts.iter_mut().map(Part::plan);
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        let waits = |part: &Part| !part.jobs.is_empty() && !part.communicator.blocking;
        if !self.parts.iter().any(waits) {
            return self.run(kernels);
        }
        let all: Vec<_> = (self.parts.iter().map(|it| Arc::clone(&it.communicator))).collect();
        all.iter().for_each(|it| it.state.lock().busy = true);
        let finish = move |outcome: Result| {
            for communicator in &all {
                let _ = outcome.inspect_err(|error| communicator.fail(*error));
                communicator.state.lock().busy = false;
            }
        };
        let (background, unstarted) = (
            thread::Builder::new().name("rccl-group".into()),
            finish.clone(),
        );
        let started = background.spawn(move || finish(self.run(kernels)));
        (started.map_err(Error::io("start a thread")))
            .inspect_err(|error| unstarted(Err(*error)))?;
        Err(Error::InProgress)
    }

    fn run(mut self, kernels: Vec<Option<Kernel>>) -> Result {
        thread::scope(|scope| {
            let waiting = self.parts.iter_mut().filter(|part| !part.jobs.is_empty());
            let threads: Vec<_> = waiting
                .map(|part| thread::Builder::new().spawn_scoped(scope, || part.run_jobs()))
                .collect();
            threads.into_iter().try_for_each(|thread| {
                let thread = thread.map_err(Error::io("start a thread"))?;
                thread.join().unwrap_or(Err(Error::Internal))
            })
        })?;
        for (part, kernel) in self.parts.iter().zip(kernels) {
            if let (Some(kernel), [first, others @ ..]) = (kernel, &part.streams[..]) {
                part.communicator.launch(kernel, *first, others)?;
            }
        }
        Ok(())
    }
}

impl Part {
    pub fn job(&mut self, job: impl FnOnce(&Communicator) -> Result + Send + 'static) {
        self.jobs.push(Box::new(job));
    }

    pub fn operation(&mut self, operation: Operation, stream: Stream) {
        self.operations.push(operation);
        if !self.streams.contains(&stream) {
            self.streams.push(stream);
        }
    }

    /// Turns the operations into a kernel, and adds a job for the links that it lacks.
    fn plan(&mut self) -> Result<Option<Kernel>> {
        if self.operations.is_empty() {
            return Ok(None);
        }
        let endpoint = self.communicator.endpoint()?;
        let kernel = Kernel::new(endpoint, self.operations.drain(..))?;
        let missing = endpoint.missing(kernel.routes());
        if !missing.is_empty() {
            self.job(move |it| it.endpoint()?.connect(missing, &it.abort));
        }
        Ok(Some(kernel))
    }

    fn run_jobs(&mut self) -> Result {
        let (communicator, mut jobs) = (&self.communicator, self.jobs.drain(..));
        communicator.meet(|| jobs.try_for_each(|job| job(communicator)))
    }
}
