//! The video instructions, scalar and SIMD.
//!
//! Each takes parts of its sources, computes on them exactly, may saturate, and then merges the
//! results into a third operand or accumulates them onto it. A scalar instruction has one lane.

use telewarp_ptx::Operand as Syntax;

use super::{Opcodes, dot::part, narrow::clamp};
use crate::{
    Result,
    front::Decoder,
    ir::{Input, Meaning, Operation, Type, is_signed},
    llvm::{Builder, Ty, Value},
};

pub const OPCODES: Opcodes = &[
    ("vadd", |d| decode(d, Kind::Add, 1)),
    ("vadd2", |d| decode(d, Kind::Add, 2)),
    ("vadd4", |d| decode(d, Kind::Add, 4)),
    ("vsub", |d| decode(d, Kind::Subtract, 1)),
    ("vsub2", |d| decode(d, Kind::Subtract, 2)),
    ("vsub4", |d| decode(d, Kind::Subtract, 4)),
    ("vabsdiff", |d| decode(d, Kind::Distance, 1)),
    ("vabsdiff2", |d| decode(d, Kind::Distance, 2)),
    ("vabsdiff4", |d| decode(d, Kind::Distance, 4)),
    ("vmin", |d| decode(d, Kind::Minimum, 1)),
    ("vmin2", |d| decode(d, Kind::Minimum, 2)),
    ("vmin4", |d| decode(d, Kind::Minimum, 4)),
    ("vmax", |d| decode(d, Kind::Maximum, 1)),
    ("vmax2", |d| decode(d, Kind::Maximum, 2)),
    ("vmax4", |d| decode(d, Kind::Maximum, 4)),
    ("vavrg2", |d| decode(d, Kind::Average, 2)),
    ("vavrg4", |d| decode(d, Kind::Average, 4)),
    ("vset", |d| compare(d, 1)),
    ("vset2", |d| compare(d, 2)),
    ("vset4", |d| compare(d, 4)),
    ("vshl", |d| shift(d, "shl")),
    ("vshr", |d| shift(d, "ashr")),
    ("vmad", multiply_add),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Add,
    Subtract,
    Distance,
    Minimum,
    Maximum,
    Average,
    /// With LLVM's predicate.
    Compare(&'static str),
    /// With LLVM's instruction, and whether the amount clamps.
    Shift(&'static str, bool),
}

/// The parts that a selector such as `.b3210` names, lowest lane first.
#[derive(Debug)]
struct Selector {
    bits: u32,
    parts: Vec<u32>,
}

#[derive(Debug)]
struct Video {
    kind: Kind,
    lanes: u32,
    /// Of the destination and the two sources.
    signed: [bool; 3],
    saturate: bool,
    /// How the results join the third operand, if they are not merged into it.
    secondary: Option<Kind>,
    destination: Selector,
    /// They number the parts of both sources together, the first's first.
    sources: [Selector; 2],
}

fn compare(d: &mut Decoder, lanes: u32) -> Result<()> {
    let relation = d.require(&[
        ("eq", "eq"),
        ("ne", "ne"),
        ("lt", "slt"),
        ("le", "sle"),
        ("gt", "sgt"),
        ("ge", "sge"),
    ])?;
    decode(d, Kind::Compare(relation), lanes)
}

fn shift(d: &mut Decoder, name: &'static str) -> Result<()> {
    let clamps = d.require(&[("clamp", true), ("wrap", false)])?;
    decode(d, Kind::Shift(name, clamps), 1)
}

fn sign(d: &mut Decoder) -> Result<bool> {
    d.ty(&[&[Type::U32, Type::S32]]).map(is_signed)
}

/// Splits an operand from its selector. Without one it has a part for each lane.
fn select<'s>(
    d: &Decoder,
    syntax: &Syntax<'s>,
    lanes: u32,
    place: Place,
) -> Result<(Syntax<'s>, Selector)> {
    let (plain, text) = match *syntax {
        Syntax::Part(name, text) if text.len() > 1 => (Syntax::Name(name), Some(text)),
        _ => (syntax.clone(), None),
    };
    let selector = Selector::parse(text, lanes, place);
    let selector = selector.ok_or_else(|| d.invalid("a selector does not fit the instruction"))?;
    Ok((plain, selector))
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Destination,
    Source(u32),
}

impl Selector {
    fn parse(text: Option<&str>, lanes: u32, place: Place) -> Option<Self> {
        let own_word = match place {
            Place::Destination => 0,
            Place::Source(index) => index,
        };
        let Some(text) = text else {
            let parts = (own_word * lanes..).take(lanes as usize).collect();
            let bits = 32 / lanes;
            return Some(Self { bits, parts });
        };
        let (bits, digits) = match text.split_at_checked(1)? {
            ("b", digits) => (8, digits),
            ("h", digits) => (16, digits),
            _ => return None,
        };
        let digits = digits.chars().rev().map(|digit| digit.to_digit(10));
        let (mut parts, per_word) = (digits.collect::<Option<Vec<_>>>()?, 32 / bits);
        let within = |limit| parts.iter().all(|&part| part < limit);
        let fits = match place {
            _ if lanes == 1 => parts.len() == 1 && within(per_word),
            Place::Destination => within(lanes) && parts.is_sorted_by(|low, high| low < high),
            Place::Source(_) => parts.len() == lanes as usize && within(2 * lanes),
        };
        if lanes == 1 {
            parts[0] += own_word * per_word;
        }
        (fits && (lanes == 1 || lanes == per_word)).then_some(Self { bits, parts })
    }

    /// What a lane reads from the two sources.
    fn read(&self, b: &Builder, x: &[Value], lane: u32, signed: bool, ty: Ty) -> Value {
        let (index, per_word) = (self.parts[lane as usize], 32 / self.bits);
        let word = x[(index / per_word) as usize];
        part(b, word, [index % per_word, self.bits], signed, ty)
    }
}

fn decode(d: &mut Decoder, kind: Kind, lanes: u32) -> Result<()> {
    let has_type = !matches!(kind, Kind::Compare(_));
    let signed = [has_type && sign(d)?, sign(d)?, sign(d)?];
    let secondaries = [
        ("add", Kind::Add),
        ("min", Kind::Minimum),
        ("max", Kind::Maximum),
    ];
    let secondary = d.choice(&secondaries[..if lanes == 1 { 3 } else { 1 }]);
    let saturate = has_type && (lanes == 1 || secondary.is_none()) && d.flag("sat");
    let mut operand = |index, place| {
        let syntax = d.operand(index)?;
        select(d, syntax, lanes, place)
    };
    let (to, destination) = operand(0, Place::Destination)?;
    let (a, first) = operand(1, Place::Source(0))?;
    let (b, second) = operand(2, Place::Source(1))?;
    if lanes == 1 && destination.bits < 32 && secondary.is_some() {
        return Err(d.invalid("a result cannot be both merged and accumulated"));
    }
    let c = if destination.bits < 32 || secondary.is_some() || d.operand_count() > 3 {
        d.input(3, Type::B32)?
    } else {
        Input::value(0, Type::B32)
    };
    let inputs = vec![d.read(&a, Type::B32)?, d.read(&b, Type::B32)?, c];
    let outputs = vec![d.write(&to, Type::B32)?];
    let op = Video {
        kind,
        lanes,
        signed,
        saturate,
        secondary,
        destination,
        sources: [first, second],
    };
    d.push(op, outputs, inputs);
    Ok(())
}

impl Kind {
    /// On signed integers that are wide enough for the result.
    fn apply(self, b: &Builder, x: Value, y: Value) -> Value {
        match self {
            Self::Add => b.add(x, y),
            Self::Subtract => b.sub(x, y),
            Self::Distance => b.intrinsic("abs", &[b.sub(x, y), Ty::I1.constant(0)]),
            Self::Minimum => b.intrinsic("smin", &[x, y]),
            Self::Maximum => b.intrinsic("smax", &[x, y]),
            Self::Average => {
                let sum = b.add(x, y);
                let away = b.resize(b.icmp("sge", sum, sum.like(0)), sum.ty, false);
                b.binary("ashr", b.add(sum, away), sum.like(1))
            }
            Self::Compare(relation) => b.resize(b.icmp(relation, x, y), x.ty, false),
            Self::Shift(name, true) => b.binary(name, x, b.intrinsic("umin", &[y, y.like(32)])),
            Self::Shift(name, false) => b.binary(name, x, b.and(y, y.like(31))),
        }
    }
}

impl Operation for Video {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let ty = match self.kind {
            _ if self.lanes > 1 => Ty::I32,
            Kind::Shift("shl", true) => Ty::int(128),
            _ => Ty::I64,
        };
        let (bits, signed) = (self.destination.bits, self.signed[0]);
        let join = |word: Value, &place: &u32| {
            let lane = place.min(self.lanes - 1);
            let [p, q] = [0, 1].map(|n| self.sources[n].read(b, x, lane, self.signed[n + 1], ty));
            let mut result = self.kind.apply(b, p, q);
            if self.saturate {
                result = clamp(b, result, bits, signed);
            }
            if let Some(kind) = self.secondary {
                let joined = kind.apply(b, result, b.resize(word, ty, signed));
                return b.resize(joined, Ty::I32, false);
            }
            let start = u64::from(place * bits);
            let field = word.like(((1 << bits) - 1) << start);
            let placed = b.shl(b.resize(result, Ty::I32, false), word.like(start));
            b.or(b.and(placed, field), b.and(word, b.not(field)))
        };
        vec![self.destination.parts.iter().fold(x[2], join)]
    }
}

#[derive(Debug)]
struct MultiplyAdd {
    signed: [bool; 2],
    sources: [Selector; 2],
    negate_product: bool,
    negate_addend: bool,
    plus_one: bool,
    scale: u64,
    saturate: bool,
}

fn multiply_add(d: &mut Decoder) -> Result<()> {
    // The sign of the result follows from the sources, whatever the destination's type.
    let [_, signed @ ..] = [sign(d)?, sign(d)?, sign(d)?];
    let mut operand = |index| {
        d.operand(index).map(|syntax| match syntax {
            Syntax::Negate(inner) => (&**inner, true),
            plain => (plain, false),
        })
    };
    let [(a, minus_a), (b, minus_b), (c, minus_c)] = [operand(1)?, operand(2)?, operand(3)?];
    let (a, first) = select(d, a, 1, Place::Source(0))?;
    let (b, second) = select(d, b, 1, Place::Source(1))?;
    let op = MultiplyAdd {
        signed,
        sources: [first, second],
        negate_product: minus_a != minus_b,
        negate_addend: minus_c,
        plus_one: d.flag("po"),
        scale: d.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0),
        saturate: d.flag("sat"),
    };
    let choices = [op.negate_product, op.negate_addend, op.plus_one];
    if choices.into_iter().filter(|&chosen| chosen).count() > 1 {
        return Err(d.invalid("a negated product, a negated addend and .po exclude each other"));
    }
    let inputs = [&a, &b, c].map(|syntax| d.read(syntax, Type::B32));
    let inputs = inputs.into_iter().collect::<Result<_>>()?;
    let outputs = vec![d.output(0, Type::B32)?];
    d.push(op, outputs, inputs);
    Ok(())
}

impl Operation for MultiplyAdd {
    fn meaning(&self) -> Meaning {
        Meaning::Pure
    }

    fn emit(&self, b: &Builder, x: &[Value]) -> Vec<Value> {
        let ty = Ty::int(128);
        let signed = self.signed.contains(&true) || self.negate_product || self.negate_addend;
        let negate = |value, wanted| {
            let name = if wanted { "sub" } else { "add" };
            b.binary(name, ty.constant(0), value)
        };
        let [p, q] = [0, 1].map(|n| self.sources[n].read(b, x, 0, self.signed[n], ty));
        let product = negate(b.mul(p, q), self.negate_product);
        let addend = negate(b.resize(x[2], ty, signed), self.negate_addend);
        let sum = b.add(b.add(product, addend), ty.constant(self.plus_one.into()));
        let mut result = b.binary("ashr", sum, ty.constant(self.scale));
        if self.saturate {
            result = clamp(b, result, 32, signed);
        }
        vec![b.resize(result, Ty::I32, false)]
    }
}
