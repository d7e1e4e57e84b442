//! A graph as it was instantiated: its nodes in the order in which they run, and the rules by which
//! they may change.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::user_object::References;
use super::work::{Commands, Kind, Work};
use super::{Condition, EdgeData, Graph, KernelCall, Node};
use crate::memory::copy::Filling;
use crate::{Error, Handle, Result};

/// Why a graph cannot be instantiated, or cannot update an executable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Failed(Error),
    Cycle,
    /// A node that cannot run where it is.
    Operation,
    /// A conditional body with work in another context.
    Contexts,
    UnusedCondition,
    Topology,
    NodeType,
    Function,
    Parameters,
    Attributes,
}

/// A fault, and where it is.
pub struct Refusal {
    pub fault: Fault,
    pub node: Handle<Node>,
    /// The dependency of `node` that does not match.
    pub dependency: Handle<Node>,
}

impl Fault {
    pub(super) fn at(self, node: Handle<Node>) -> Refusal {
        Refusal {
            fault: self,
            node,
            dependency: Handle::NULL,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Fault::Failed(error).at(Handle::NULL)
    }
}

pub(super) type Checked<T = ()> = std::result::Result<T, Refusal>;

#[derive(Clone, Default)]
pub(super) struct Plan {
    /// Each after all that it depends on, and otherwise oldest first: a captured graph runs in the
    /// order of the calls that made it.
    pub steps: Vec<Step>,
    index: FxHashMap<u64, usize>,
    /// The steps that nothing follows, oldest first.
    exits: Vec<usize>,
    pub conditions: Vec<Arc<Condition>>,
    references: References,
}

#[derive(Clone)]
pub(super) struct Step {
    pub node: Handle<Node>,
    pub work: Work,
    pub commands: Option<Commands>,
    /// The plans of the graphs inside it.
    pub nested: Vec<Plan>,
    pub enabled: bool,
    after: Vec<(usize, EdgeData)>,
}

impl Step {
    pub fn new(node: Handle<Node>, work: Work) -> Checked<Self> {
        let nested = work.graphs().iter().map(|graph| Plan::new(graph));
        let nested = nested.collect::<Checked<Vec<_>>>()?;
        let commands = work.commands();
        let mut step = Self {
            node,
            commands: commands.map_err(|error| Fault::Failed(error).at(node))?,
            work,
            nested,
            enabled: true,
            after: Vec::new(),
        };
        step.encode_bodies()?;
        Ok(step)
    }

    /// Brings a conditional's command up to date with its bodies.
    fn encode_bodies(&mut self) -> Checked {
        if let Work::Conditional(conditional) = &self.work {
            self.commands = Some(conditional.commands(self.node, &self.nested)?);
        }
        Ok(())
    }

    /// Takes the work of `new`, if CUDA allows the change.
    pub fn update(&mut self, new: Self, with_priorities: bool) -> Checked {
        if let Some(fault) = self.objection(&new, with_priorities) {
            return Err(fault.at(new.node));
        }
        for (old, new) in self.nested.iter_mut().zip(new.nested) {
            old.update(new, with_priorities)?;
        }
        (self.work, self.commands) = (new.work, new.commands);
        self.encode_bodies()
    }

    fn objection(&self, new: &Self, with_priorities: bool) -> Option<Fault> {
        let context = |step: &Self| step.commands.as_ref().map(|commands| commands.context.id);
        let moved = context(self) != context(new);
        match (&self.work, &new.work) {
            (old, new) if old.kind() != new.kind() => Some(Fault::NodeType),
            (old, _) if old.kind() == Kind::Kernel && moved => Some(Fault::Function),
            (Work::Kernel(old), Work::Kernel(new)) => {
                let differs = |id| old.attribute(id)[0] != new.attribute(id)[0];
                let reordered = with_priorities && differs(KernelCall::PRIORITY);
                (reordered || differs(KernelCall::COOPERATIVE)).then_some(Fault::Attributes)
            }
            (Work::Fill(_, old), Work::Fill(_, new)) => {
                let shape = |it: &Filling| {
                    (it.rows > 1).then_some((it.rows, it.pitch, it.row_elements, it.element_bytes))
                };
                (moved || shape(old) != shape(new)).then_some(Fault::Parameters)
            }
            (Work::Conditional(old), Work::Conditional(new)) => {
                let same = old.rule == new.rule && old.bodies.len() == new.bodies.len();
                (moved || !same).then_some(Fault::Parameters)
            }
            _ => moved.then_some(Fault::Parameters),
        }
    }
}

impl Plan {
    pub fn new(graph: &Graph) -> Checked<Self> {
        let entries = graph.entries();
        let body = graph.body.lock();
        let mut plan = Self {
            conditions: body.conditions.clone(),
            references: body.references.clone(),
            ..Self::default()
        };
        drop(body);
        if !plan.conditions.iter().all(|it| it.is_used()) {
            return Err(Fault::UnusedCondition.at(Handle::NULL));
        }

        let age = |node: Handle<Node>| entries.binary_search_by_key(&node.0, |entry| entry.node.0);
        let mut followers = vec![Vec::new(); entries.len()];
        for (own, entry) in entries.iter().enumerate() {
            for before in &entry.after {
                followers[age(before.node).map_err(|_| Error::InvalidValue)?].push(own);
            }
        }
        let mut waiting: Vec<_> = entries.iter().map(|entry| entry.after.len()).collect();
        let roots = (0..entries.len()).filter(|&own| waiting[own] == 0);
        let mut ready: BinaryHeap<_> = roots.map(Reverse).collect();
        while let Some(Reverse(own)) = ready.pop() {
            let entry = &entries[own];
            let mut step = Step::new(entry.node, entry.work.clone())?;
            let after = entry.after.iter();
            step.after = after.map(|it| (plan.index[&it.node.0], it.data)).collect();
            plan.index.insert(entry.node.0, plan.steps.len());
            plan.steps.push(step);
            for &follower in &followers[own] {
                waiting[follower] -= 1;
                ready.extend((waiting[follower] == 0).then_some(Reverse(follower)));
            }
        }
        if let Some(stuck) = waiting.iter().position(|&count| count > 0) {
            return Err(Fault::Cycle.at(entries[stuck].node));
        }
        let exits = entries.iter().zip(&followers).filter(|it| it.1.is_empty());
        plan.exits = exits.map(|it| plan.index[&it.0.node.0]).collect();
        Ok(plan)
    }

    /// Its steps, with those of child graphs in the place of their nodes.
    pub fn flattened(&self) -> Vec<&Step> {
        let mut all = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            match step.work {
                Work::Child(_) => all.extend(step.nested.iter().flat_map(Self::flattened)),
                _ => all.push(step),
            }
        }
        all
    }

    /// The conditions of this plan and of all inside it.
    pub fn all_conditions(&self) -> Vec<&Condition> {
        let nested = self.steps.iter().flat_map(|step| &step.nested);
        let own = self.conditions.iter().map(Arc::as_ref);
        own.chain(nested.flat_map(Self::all_conditions)).collect()
    }

    /// The references to user objects of this plan and of all inside it.
    pub fn all_references(&self) -> Vec<References> {
        let nested = self.steps.iter().flat_map(|step| &step.nested);
        let own = (!self.references.is_empty()).then(|| self.references.clone());
        (own.into_iter().chain(nested.flat_map(Self::all_references))).collect()
    }

    /// The step of a node, here or in a nested plan.
    pub fn find(&self, node: Handle<Node>) -> Option<&Step> {
        match self.index.get(&node.0) {
            Some(&own) => Some(&self.steps[own]),
            None => (self.steps.iter().flat_map(|step| &step.nested)).find_map(|it| it.find(node)),
        }
    }

    /// Replaces the step of the same node, here or in a nested plan.
    pub fn put(&mut self, new: Step) -> Checked {
        if let Some(&own) = self.index.get(&new.node.0) {
            self.steps[own] = new;
            return Ok(());
        }
        for step in &mut self.steps {
            if let Some(at) = (step.nested.iter()).position(|it| it.find(new.node).is_some()) {
                // On a copy, because a body may turn out not to take the step.
                let mut changed = step.clone();
                changed.nested[at].put(new)?;
                changed.encode_bodies()?;
                *step = changed;
                return Ok(());
            }
        }
        Err(Error::InvalidValue.into())
    }

    /// Takes the work of a plan of the same shape. After a refusal it is half changed.
    pub fn update(&mut self, new: Self, with_priorities: bool) -> Checked {
        let partners = self.pair(&new)?;
        for (step, own) in new.steps.into_iter().zip(partners) {
            self.steps[own].update(step, with_priorities)?;
        }
        (self.conditions, self.references) = (new.conditions, new.references);
        Ok(())
    }

    /// The own step for each of `new`'s. As in CUDA, exits are paired in the order of their
    /// creation, and then dependencies in the order of their edges.
    fn pair(&self, new: &Self) -> Checked<Vec<usize>> {
        if self.steps.len() != new.steps.len() {
            return Err(Fault::Topology.at(Handle::NULL));
        }
        if self.exits.len() != new.exits.len() {
            let exit = new.exits.last().map(|&exit| new.steps[exit].node);
            return Err(Fault::Topology.at(exit.unwrap_or(Handle::NULL)));
        }
        let mut partners = vec![None; new.steps.len()];
        let mut taken = vec![false; self.steps.len()];
        let mut open: Vec<_> = std::iter::zip(&self.exits, &new.exits).collect();
        open.iter()
            .for_each(|(own, it)| partners[**it] = Some(**own));
        while let Some((&own, &other)) = open.pop() {
            let (own, other) = (&self.steps[own], &new.steps[other]);
            if own.after.len() != other.after.len() {
                return Err(Fault::Topology.at(other.node));
            }
            for ((mine, data), (theirs, their_data)) in own.after.iter().zip(&other.after) {
                if partners[*theirs].is_none() && !std::mem::replace(&mut taken[*mine], true) {
                    partners[*theirs] = Some(*mine);
                    open.push((mine, theirs));
                }
                if partners[*theirs] != Some(*mine) || data != their_data {
                    return Err(Refusal {
                        dependency: new.steps[*theirs].node,
                        ..Fault::Topology.at(other.node)
                    });
                }
            }
        }
        Ok(partners.into_iter().flatten().collect())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.fault {
            Fault::Failed(error) => error,
            Fault::Operation => Self::NotSupported,
            _ => Self::InvalidValue,
        }
    }
}

/// The step that [`Plan::find`] gives, for a call that names a node.
pub(super) fn step_of(plan: &Plan, node: Handle<Node>) -> Result<&Step> {
    node.get()?;
    plan.find(node).ok_or(Error::InvalidValue)
}
