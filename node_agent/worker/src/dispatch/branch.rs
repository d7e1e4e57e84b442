//! The conditional nodes of graphs. The dispatcher checks all bodies at once; the stream's lane
//! then waits for the word and submits the chosen one, so the client is not asked.

use telewarp_protocol::Failure;
use telewarp_protocol::command::{Branch, BranchRule, Command, MAX_GRAPH_DEPTH};
use telewarp_protocol::handle::StreamId;

use super::graph::decode_all;
use super::{Dispatcher, broken};
use crate::lane::Lane;
use crate::{Backend, Rows};

const WORD_BYTES: usize = 4;

/// A checked command, which can be submitted any number of times.
pub(super) trait Submit<B: Backend>:
    Fn(&Lane<B>) -> Result<(), Failure> + Send + 'static
{
}

impl<B: Backend, F: Fn(&Lane<B>) -> Result<(), Failure> + Send + 'static> Submit<B> for F {}

type Action<B> = Box<dyn Submit<B>>;

impl<B: Backend> Dispatcher<B> {
    pub(super) fn branch(&mut self, command: Branch) -> Result<(), Failure> {
        let stream = command.stream;
        let action = self.check_branch(command, stream, 0)?;
        self.streams.next_work(stream)?.queue(action);
        Ok(())
    }

    fn check_branch(
        &self,
        branch: Branch,
        stream: StreamId,
        depth: usize,
    ) -> Result<Action<B>, Failure> {
        let (word, rule) = (branch.word, branch.rule);
        if depth > MAX_GRAPH_DEPTH || rule.0 > BranchRule::SWITCH.0 {
            return Err(broken("a branch is nested too deeply, or has no rule"));
        }
        self.memory.check(Rows::single(word, WORD_BYTES as u64))?;
        let mut bodies = Vec::new();
        for body in branch.bodies {
            let commands = decode_all(&body)?.into_iter();
            let actions = commands.map(|command| self.check_action(command, stream, depth));
            bodies.push(actions.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(Box::new(move |lane: &Lane<B>| {
            loop {
                let mut value = [0; WORD_BYTES];
                value.copy_from_slice(lane.staging.lock().copy_out(lane, word, WORD_BYTES)?);
                let value = u32::from_le_bytes(value);
                let chosen = match rule {
                    BranchRule::SWITCH => value as usize,
                    _ => usize::from(value == 0),
                };
                (bodies.get(chosen).into_iter().flatten()).try_for_each(|action| action(lane))?;
                if rule != BranchRule::WHILE || value == 0 {
                    return Ok(());
                }
            }
        }))
    }

    fn check_action(
        &self,
        command: Command,
        stream: StreamId,
        depth: usize,
    ) -> Result<Action<B>, Failure> {
        Ok(match command {
            Command::Branch(branch) => self.check_branch(branch, stream, depth + 1)?,
            Command::CopyMemory(copy) => Box::new(self.check_copy(&copy)?),
            Command::Fill(fill) => Box::new(self.check_fill(&fill)?),
            Command::Launch(launch) => {
                let kernel = self.kernel_for(launch.kernel, stream)?;
                Box::new(move |lane: &Lane<B>| {
                    lane.backend().launch(&lane.stream, &kernel, &launch)
                })
            }
            _ => return Err(broken("it put a command in a branch that cannot run there")),
        })
    }
}
