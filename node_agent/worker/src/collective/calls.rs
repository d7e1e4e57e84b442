//! What can be done with a communicator. All of it may wait, so none runs on the dispatcher.

use std::collections::BTreeMap;
use std::sync::Arc;

use telewarp_collective::{Answer, CommunicatorId, Operation, Place, Status};
use telewarp_protocol::Failure;

use super::member::Turn;
use super::{Communicator, Member, NativeId, Phase};

impl<C: Communicator> Member<C> {
    /// Makes the communicator, and waits for the other ranks.
    pub fn join(&self, id: &NativeId, place: Place) -> Answer<Place> {
        self.install(|| self.health().and_then(|()| C::join(self.device, id, place)))?;
        self.complete(&format!("all {} ranks to join", place.ranks))
    }

    /// Frees it at once. It fails if the worker must.
    pub fn abort(&self) -> Result<Answer<()>, Failure> {
        self.cancel();
        self.close(C::abort)
    }
}

impl<C: Communicator> Turn<C> {
    /// Splits the communicator. The library cannot stop a split alone, so one that fails or is
    /// aborted takes the parent with it.
    pub fn split(self, child: Option<(&Member<C>, i32)>, key: i32) -> Answer<Place> {
        const AWAITED: &str = "all ranks to split the communicator";
        let parent = &self.member;
        let split = || {
            self.wait()?;
            parent.native()?.split(child.map(|(_, color)| color), key)?;
            parent.complete_unless(AWAITED, child.map(|(child, _)| child))?;
            Ok(parent.native()?.take_child())
        };
        let made = split().inspect_err(|fault| parent.fail(fault))?;
        let Some((child, _)) = child else {
            return Ok(Place::NOWHERE);
        };
        child.install(|| made.ok_or_else(|| Status::INTERNAL.because("the split made nothing")))?;
        child.complete(AWAITED)
    }

    /// Waits until all earlier operations have finished.
    pub fn finish(&self) -> Answer<()> {
        self.wait()?;
        self.member.drain()
    }

    /// Frees the communicator once they have, or it has failed. The answer is its fault only if
    /// that left operations undone. It fails if the worker must.
    pub fn destroy(self) -> Result<Answer<()>, Failure> {
        match self.finish() {
            Ok(()) => {
                self.member.cancel();
                self.member.close(C::destroy)
            }
            Err(_) if self.member.is_idle()? => self.member.abort().map(|_| Ok(())),
            Err(fault) => self.member.abort().map(|_| Err(fault)),
        }
    }
}

/// A group of operations on its way to the device, with a turn of each of its communicators.
pub(crate) struct Submission<C> {
    operations: Vec<Operation>,
    turns: BTreeMap<CommunicatorId, Turn<C>>,
}

impl<C: Communicator> Submission<C> {
    /// Takes the turns. One thread does so for all groups, so they cannot wait in a circle.
    pub fn new(group: Vec<(Arc<Member<C>>, Operation)>) -> Self {
        let (mut operations, mut turns) = (Vec::new(), BTreeMap::new());
        for (member, operation) in group {
            operations.push(operation);
            turns.entry(member.id).or_insert_with(|| {
                member.expect_group();
                member.take_turn()
            });
        }
        Self { operations, turns }
    }

    /// Queues the operations on `stream`, between two points that `mark` makes and `is_reached`
    /// tests. If they cannot run, it holds the stream up until the program knows that.
    pub fn submit<E: Send + Sync + 'static>(
        self,
        stream: &C::Stream,
        mark: impl Fn() -> Result<E, Failure>,
        is_reached: impl Fn(&E) -> Result<bool, Failure> + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        let waited = self.turns.values().try_for_each(Turn::wait);
        let start = mark()?;
        if let Err(fault) = waited.and_then(|()| self.enqueue(stream)) {
            self.members().for_each(|member| member.fail(&fault));
            self.members().for_each(Member::until_given_up);
            return Ok(());
        }
        let end = mark()?;
        let probe = Arc::new(move || {
            Ok(if is_reached(&end)? {
                Phase::Finished
            } else if is_reached(&start)? {
                Phase::Running
            } else {
                Phase::Queued
            })
        });
        (self.members()).for_each(|member| member.watch_group(probe.clone()));
        Ok(())
    }

    fn members(&self) -> impl Iterator<Item = &Member<C>> {
        self.turns.values().map(|turn| &*turn.member)
    }

    fn enqueue(&self, stream: &C::Stream) -> Answer<()> {
        let natives = self.members().map(|it| Ok((it.id, it.native()?)));
        let natives: BTreeMap<_, _> = natives.collect::<Answer<_>>()?;
        let group = (self.operations.iter()).map(|it| (&*natives[&it.communicator], it));
        C::enqueue(stream, &Vec::from_iter(group))?;
        drop(natives);
        (self.members()).try_for_each(|it| it.complete("other ranks to connect").map(drop))
    }
}
