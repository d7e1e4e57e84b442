//! Conditional nodes. A condition's handle is the device address of a word, which kernels write
//! and the worker reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use telewarp_protocol::command::{Branch, BranchRule, Fill};

use super::memory::Owned;
use super::plan::{Checked, Plan};
use super::work::{ANY_STREAM, Commands, Work};
use super::{Fault, Graph, Node};
use crate::context::Context;
use crate::{Address, Error, Handle, Result, log};

/// More than a `switch` of any program has.
const MOST_BODIES: u32 = 1 << 16;

/// A word that decides one conditional node.
pub struct Condition {
    word: Owned,
    /// What each launch sets it to first.
    default: Option<u32>,
    used: AtomicBool,
}

/// The work of a conditional node.
pub struct Conditional {
    pub condition: Arc<Condition>,
    pub rule: BranchRule,
    pub(super) bodies: Vec<Arc<Graph>>,
    /// The handles of the bodies, in an array that the program may keep.
    pub handles: Vec<Handle<Graph>>,
}

impl Condition {
    /// Its handle.
    pub fn address(&self) -> Address {
        self.word.start
    }

    /// The context whose kernels may set it.
    pub fn context(&self) -> &Arc<Context> {
        &self.word.context
    }

    pub(super) fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// The command that gives it its default, if it has one.
    pub(super) fn reset(&self) -> Option<Commands> {
        let fill = Fill {
            stream: ANY_STREAM,
            address: self.address(),
            value: self.default?,
            element_bytes: 4,
            row_elements: 1,
            pitch: 4,
            rows: 1,
        };
        Commands::new(self.context(), [fill])
    }
}

impl Graph {
    /// Creates a condition for a node of this graph, or of one inside it.
    pub fn add_condition(&self, context: Arc<Context>, default: Option<u32>) -> Result<Address> {
        let word = Owned::new(context, size_of::<u32>() as u64)?;
        let (address, used) = (word.start, AtomicBool::new(false));
        let condition = Condition {
            word,
            default,
            used,
        };
        self.body.lock().conditions.push(Arc::new(condition));
        Ok(address)
    }

    fn condition(&self, handle: Address) -> Option<Arc<Condition>> {
        let conditions = self.body.lock().conditions.clone();
        let own = conditions.into_iter().find(|it| it.address() == handle);
        own.or_else(|| self.parent()?.condition(handle))
    }

    /// The work of a conditional node, by `CUgraphConditionalNodeType`, with empty bodies.
    pub fn conditional(
        &self,
        handle: Address,
        context: &Context,
        kind: u32,
        bodies: u32,
    ) -> Result<Work> {
        let rule = match (kind, bodies) {
            (0, 1..=2) => BranchRule::IF,
            (1, 1) => BranchRule::WHILE,
            (2, 1..=MOST_BODIES) => BranchRule::SWITCH,
            _ => return Err(Error::InvalidValue),
        };
        let condition = self.condition(handle).ok_or(Error::InvalidValue)?;
        if condition.context().id != context.id || condition.used.swap(true, Ordering::Relaxed) {
            return Err(Error::InvalidValue);
        }
        let bodies = (0..bodies).map(|_| Self::create());
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        Ok(Work::Conditional(Arc::new(Conditional {
            condition,
            rule,
            handles: bodies.iter().map(|body| body.handle()).collect(),
            bodies,
        })))
    }
}

impl Conditional {
    /// The one command that holds the whole node.
    pub(super) fn commands(&self, node: Handle<Node>, bodies: &[Plan]) -> Checked<Commands> {
        let context = self.condition.context();
        let encode = |body: &Plan| {
            let mut bytes = Vec::new();
            for step in body.flattened().into_iter().filter(|step| step.enabled) {
                match (&step.work, &step.commands) {
                    (Work::Empty, _) => {}
                    (Work::Opaque(_), _) | (_, None) => {
                        log::say_once(
                            "the body of a conditional node can hold only kernels, and copies \
                             and fills of device memory",
                        );
                        return Err(Fault::Operation.at(step.node));
                    }
                    (_, Some(it)) if it.context.id == context.id => bytes.extend(&*it.bytes),
                    _ => return Err(Fault::Contexts.at(step.node)),
                }
            }
            Ok(bytes)
        };
        let branch = Branch {
            stream: ANY_STREAM,
            word: self.condition.address(),
            rule: self.rule,
            bodies: bodies.iter().map(encode).collect::<Checked<_>>()?,
        };
        Commands::new(context, [branch]).ok_or_else(|| {
            log::unsupported("a conditional node with over 1 MiB of commands");
            Fault::Operation.at(node)
        })
    }
}
