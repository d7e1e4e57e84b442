//! Instructions that the lanes of a warp run together. Each keeps to its own half of the wave.

use super::{
    Opcodes,
    shuffle::{self, Mode},
};
use crate::{
    Result,
    front::Decoder,
    ir::{Agreement, Meaning, Operation, Output, Source, Type, WARP_LANES, WarpSync},
    llvm::{Builder, Ordering, Scope, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("shfl", shuffle),
    ("vote", vote),
    ("match", matching),
    ("redux", reduce),
    ("activemask", |d| {
        d.ty(&[&[Type::B32]])
            .and_then(|ty| d.simple(Warp::new(Kind::ActiveMask, false), ty, &[]))
    }),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Synchronise,
    ActiveMask,
    Shuffle(Mode),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Reduce(Reduction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduction {
    Add,
    And,
    Or,
    Xor,
    Minimum,
    Maximum,
}

#[derive(Debug)]
struct Warp {
    kind: Kind,
    /// Whether the last input names the lanes to wait for. Forms from before Volta wait for none.
    sync: bool,
    signed: bool,
}

impl Warp {
    fn new(kind: Kind, sync: bool) -> Self {
        Self {
            kind,
            sync,
            signed: false,
        }
    }

    /// Takes the inputs after the outputs, and the mask after them.
    fn push(self, d: &mut Decoder, outputs: Vec<Output>, types: &[Type]) -> Result<()> {
        let first = outputs.len().min(1);
        let mut inputs = d.inputs(first, types)?;
        if self.sync {
            inputs.push(d.input(first + types.len(), Type::B32)?);
        }
        d.push(self, outputs, inputs);
        Ok(())
    }
}

/// `bar.warp.sync`
pub fn synchronise(d: &mut Decoder) -> Result<()> {
    Warp::new(Kind::Synchronise, d.require(&[("sync", true)])?).push(d, Vec::new(), &[])
}

fn shuffle(d: &mut Decoder) -> Result<()> {
    let mode = d.require(&[
        ("up", Mode::Up),
        ("down", Mode::Down),
        ("bfly", Mode::Butterfly),
        ("idx", Mode::Index),
    ])?;
    let ty = d.ty(&[&[Type::B32]])?;
    let outputs = d.output_pair(0, ty)?;
    Warp::new(Kind::Shuffle(mode), d.flag("sync")).push(d, outputs, &[ty; 3])
}

fn vote(d: &mut Decoder) -> Result<()> {
    let kind = d.require(&[
        ("all", Kind::All),
        ("any", Kind::Any),
        ("uni", Kind::Uniform),
        ("ballot", Kind::Ballot),
    ])?;
    let ty = d.ty(&[&[if kind == Kind::Ballot {
        Type::B32
    } else {
        Type::Pred
    }]])?;
    let outputs = vec![d.output(0, ty)?];
    Warp::new(kind, d.flag("sync")).push(d, outputs, &[Type::Pred])
}

fn matching(d: &mut Decoder) -> Result<()> {
    let kind = d.require(&[("any", Kind::MatchAny), ("all", Kind::MatchAll)])?;
    let ty = d.ty(&[&[Type::B32, Type::B64]])?;
    let outputs = d.output_pair(0, Type::B32)?;
    Warp::new(kind, d.require(&[("sync", true)])?).push(d, outputs, &[ty])
}

fn reduce(d: &mut Decoder) -> Result<()> {
    use Reduction::*;
    let reduction = d.require(&[
        ("add", Add),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("min", Minimum),
        ("max", Maximum),
    ])?;
    let ty = d.ty(&[&[Type::U32, Type::S32, Type::B32]])?;
    let outputs = vec![d.output(0, ty)?];
    let op = Warp {
        kind: Kind::Reduce(reduction),
        sync: d.require(&[("sync", true)])?,
        signed: ty == Type::S32,
    };
    op.push(d, outputs, &[ty])
}

/// Visits the lanes of a set that is not empty, lowest first.
fn each_lane(b: &Builder, lanes: Value, visit: impl FnOnce(Value)) {
    let left = b.variable(lanes);
    b.repeat(|| {
        let lanes = left.get();
        visit(b.count_zeros("cttz", lanes));
        left.set(b.and(lanes, b.sub(lanes, lanes.like(1))));
        b.nonzero(left.get())
    });
}

impl Warp {
    /// The members whose value equals this lane's.
    fn peers(b: &Builder, value: Value, members: Value) -> Value {
        let words = b.elements(b.bitcast(value, Ty::I32.times(value.ty.bits() / 32)));
        let peers = b.variable(members.like(0));
        each_lane(b, members, |lane| {
            let theirs: Vec<_> = words.iter().map(|&word| b.shuffle(word, lane)).collect();
            let equal = b.icmp("eq", b.bitcast(b.vector(&theirs), value.ty), value);
            peers.set(b.or(peers.get(), b.shl(b.resize(equal, Ty::I32, false), lane)));
        });
        peers.get()
    }

    fn reduce(&self, b: &Builder, reduction: Reduction, value: Value, members: Value) -> Value {
        let sign = if self.signed { 's' } else { 'u' };
        let combine = |x, y| match reduction {
            Reduction::Add => b.add(x, y),
            Reduction::And => b.and(x, y),
            Reduction::Or => b.or(x, y),
            Reduction::Xor => b.xor(x, y),
            Reduction::Minimum => b.intrinsic(&format!("{sign}min"), &[x, y]),
            Reduction::Maximum => b.intrinsic(&format!("{sign}max"), &[x, y]),
        };
        let (total, lane) = (b.variable(value), b.lane());
        let whole = b.icmp("eq", members, members.like(u64::MAX));
        b.when(whole, || {
            let step = |sum, bit: u32| combine(sum, shuffle::butterfly(b, sum, 1 << bit));
            total.set((0..WARP_LANES.ilog2()).fold(value, step));
        });
        b.when(b.not(whole), || {
            each_lane(b, members, |other| {
                let more = combine(total.get(), b.shuffle(value, other));
                total.set(b.select(b.icmp("eq", other, lane), total.get(), more));
            });
        });
        total.get()
    }
}

impl Operation for Warp {
    fn meaning(&self) -> Meaning {
        let agreement = match self.kind {
            Kind::ActiveMask => return Meaning::Source(Source::ActiveMask),
            _ if !self.sync => return Meaning::Source(Source::Unknown),
            Kind::Shuffle(Mode::Index) => Agreement::SameSource,
            Kind::Shuffle(_) | Kind::MatchAny => Agreement::Never,
            _ => Agreement::Always,
        };
        Meaning::Warp(WarpSync {
            masked: true,
            orders_memory: self.kind == Kind::Synchronise,
            agreement,
        })
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let mask = if self.sync {
            x[x.len() - 1]
        } else {
            Ty::I32.constant(u64::MAX)
        };
        let those = |condition| b.and(b.ballot(condition), mask);
        let none = |condition| b.not(b.nonzero(those(condition)));
        let members = || those(Ty::I1.constant(1));
        vec![match self.kind {
            Kind::Synchronise => {
                b.fence(Scope::Wave, Ordering::Release);
                b.converge();
                b.fence(Scope::Wave, Ordering::Acquire);
                return Vec::new();
            }
            Kind::Shuffle(mode) => return shuffle::shuffle(b, mode, x),
            Kind::ActiveMask => b.active_lanes(),
            Kind::All => none(b.not(x[0])),
            Kind::Any => b.nonzero(those(x[0])),
            Kind::Uniform => b.or(none(x[0]), none(b.not(x[0]))),
            Kind::Ballot => those(x[0]),
            Kind::MatchAny | Kind::MatchAll => {
                let members = members();
                let peers = Self::peers(b, x[0], members);
                let all = b.icmp("eq", peers, members);
                let kept = if self.kind == Kind::MatchAll {
                    b.select(all, peers, peers.like(0))
                } else {
                    peers
                };
                return vec![kept, all];
            }
            Kind::Reduce(reduction) => self.reduce(b, reduction, x[0], members()),
        }]
    }
}
