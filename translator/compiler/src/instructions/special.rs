//! Special registers.

use crate::{
    Result,
    abi::{Hidden, Needs},
    front::Decoder,
    ir::{Input, Meaning, Operation, Relation, Source, Type, WARP_LANES},
    llvm::{Builder, Ty, Value},
};

/// The counter behind `%globaltimer` runs at 100 MHz.
const NANOSECONDS_PER_TICK: u64 = 10;
/// The warps that a multiprocessor of compute capability 8.6 holds.
const WARPS_PER_MULTIPROCESSOR: u64 = 48;
/// What cooperative groups count on at `%reserved_smem_offset_1`, for tiles of several warps. They
/// clear it themselves.
const TILE_SCRATCH_BYTES: u64 = 288;

#[derive(Clone, Copy, Debug)]
enum Special {
    Thread(usize),
    BlockExtent(usize),
    Block(usize),
    GridExtent(usize),
    Lane,
    Warp,
    /// The lanes whose index compares so with this one's.
    Lanes(Relation),
    Multiprocessor,
    Multiprocessors,
    GridId,
    /// One half of the address of a cooperative launch's workspace; the low one is 0.
    Workspace(usize),
    DynamicSharedBytes,
    TotalSharedBytes,
    /// So many bits are dropped from the bottom.
    Clock(u64),
    Timer(u64),
}

/// Reads a special register, such as `%tid` with the part `x`.
pub fn special_register(d: &mut Decoder, name: &str, part: Option<&str>) -> Result<Input> {
    let axis = part.map(|part| ["x", "y", "z"].iter().position(|&axis| axis == part));
    if let Some((value, ty)) = constant(name, part) {
        return Ok(Input::value(value, ty));
    }
    if (name, part) == ("%reserved_smem_offset_1", None) {
        let address = d.internal_shared("tiles", TILE_SCRATCH_BYTES);
        return Ok(Input::value(address, Type::U32));
    }
    let special = match (name, axis) {
        ("%tid", Some(Some(axis))) => Special::Thread(axis),
        ("%ntid", Some(Some(axis))) => Special::BlockExtent(axis),
        ("%ctaid" | "%clusterid", Some(Some(axis))) => Special::Block(axis),
        ("%nctaid" | "%nclusterid", Some(Some(axis))) => Special::GridExtent(axis),
        ("%smid", None) => Special::Multiprocessor,
        ("%nsmid", None) => Special::Multiprocessors,
        ("%gridid", None) => Special::GridId,
        ("%envreg1", None) => Special::Workspace(1),
        ("%envreg2", None) => Special::Workspace(0),
        ("%laneid", None) => Special::Lane,
        ("%warpid", None) => Special::Warp,
        ("%lanemask_eq", None) => Special::Lanes(Relation::Equal),
        ("%lanemask_lt", None) => Special::Lanes(Relation::Less),
        ("%lanemask_le", None) => Special::Lanes(Relation::LessOrEqual),
        ("%lanemask_gt", None) => Special::Lanes(Relation::Greater),
        ("%lanemask_ge", None) => Special::Lanes(Relation::GreaterOrEqual),
        ("%dynamic_smem_size", None) => Special::DynamicSharedBytes,
        ("%total_smem_size" | "%aggr_smem_size", None) => Special::TotalSharedBytes,
        ("%clock" | "%clock64", None) => Special::Clock(0),
        ("%clock_hi", None) => Special::Clock(32),
        ("%globaltimer" | "%globaltimer_lo", None) => Special::Timer(0),
        ("%globaltimer_hi", None) => Special::Timer(32),
        _ if is_special(name) => return Err(d.refuse(name)),
        _ => return Err(d.invalid(&format!("{name} is not declared"))),
    };
    let ty = if matches!(name, "%clock64" | "%globaltimer" | "%gridid") {
        Type::U64
    } else {
        Type::U32
    };
    Ok(d.compute(special, ty, Vec::new()))
}

/// The registers that never change. A cluster is one block, no counter of events is set up, and the
/// driver fills only two of `%envreg`.
fn constant(name: &str, part: Option<&str>) -> Option<(u64, Type)> {
    let numbered = |stem: &str, count: u8, suffix: &str| {
        let number = name.strip_prefix(stem).and_then(|n| n.strip_suffix(suffix));
        number.is_some_and(|number| (0..count).any(|n| n.to_string() == number))
    };
    Some(match (name, part) {
        ("%nwarpid", None) => (WARPS_PER_MULTIPROCESSOR, Type::U32),
        ("%cluster_ctaid", Some("x" | "y" | "z" | "w")) => (0, Type::U32),
        ("%cluster_nctaid", Some("x" | "y" | "z")) => (1, Type::U32),
        ("%tid" | "%ntid" | "%ctaid" | "%nctaid", Some("w")) => (0, Type::U32),
        ("%clusterid" | "%nclusterid" | "%cluster_nctaid", Some("w")) => (0, Type::U32),
        ("%cluster_ctarank", None) => (0, Type::U32),
        ("%cluster_nctarank", None) => (1, Type::U32),
        ("%is_explicit_cluster", None) => (0, Type::Pred),
        ("%current_graph_exec", None) => (0, Type::U64),
        ("%envreg1" | "%envreg2", None) => return None,
        (_, None) if numbered("%envreg", 32, "") || numbered("%pm", 8, "") => (0, Type::U32),
        (_, None) if numbered("%pm", 8, "_64") => (0, Type::U64),
        _ => return None,
    })
}

/// Whether PTX defines this name, so that using it is no mistake.
fn is_special(name: &str) -> bool {
    let stems = "tid ntid ctaid nctaid nwarpid smid nsmid gridid envreg pm cluster ncluster \
                 is_explicit_cluster reserved_smem aggr_smem current_graph_exec";
    name.strip_prefix('%')
        .is_some_and(|name| stems.split(' ').any(|stem| name.starts_with(stem)))
}

impl Special {
    fn read(self, b: &Builder) -> Value {
        let counter = |name| b.call(name, Ty::I64, &[]);
        let one = Ty::I32.constant(1);
        match self {
            Self::Thread(axis) => b.thread_index(axis),
            Self::Block(axis) => b.block_index(axis),
            Self::BlockExtent(axis) => {
                // The mask tells LLVM that products with it are cheap.
                b.and(b.hidden(Hidden::BLOCK + 4 * axis, Ty::I32), one.like(0x7ff))
            }
            Self::GridExtent(axis) => b.hidden(Hidden::GRID + 4 * axis, Ty::I32),
            Self::Lane => b.lane(),
            Self::Warp => {
                let inner = |outer, axis| {
                    b.add(
                        b.mul(outer, Self::BlockExtent(axis).read(b)),
                        Self::Thread(axis).read(b),
                    )
                };
                let thread = [1, 0].into_iter().fold(Self::Thread(2).read(b), inner);
                b.lshr(thread, one.like(WARP_LANES.ilog2().into()))
            }
            Self::Lanes(relation) => {
                let own = b.shl(one, b.lane());
                let below = b.sub(own, one);
                match relation {
                    Relation::Equal => own,
                    Relation::NotEqual => b.not(own),
                    Relation::Less => below,
                    Relation::LessOrEqual => b.or(below, own),
                    Relation::Greater => b.not(b.or(below, own)),
                    Relation::GreaterOrEqual => b.not(below),
                }
            }
            // Programs index tables with it, and AMD's own numbers have gaps. So blocks take turns.
            Self::Multiprocessor => {
                let inner = |outer, axis| {
                    let extent = Self::GridExtent(axis).read(b);
                    b.add(b.mul(outer, extent), b.block_index(axis))
                };
                let block = [1, 0].into_iter().fold(b.block_index(2), inner);
                b.binary("urem", block, Self::Multiprocessors.read(b))
            }
            Self::Multiprocessors => {
                b.intrinsic("umax", &[b.hidden(Hidden::MULTIPROCESSORS, Ty::I32), one])
            }
            Self::GridId => b.hidden(Hidden::GRID_ID, Ty::I64),
            Self::Workspace(half) => {
                b.environment.needs.update(|needs| Needs {
                    workspace: true,
                    ..needs
                });
                b.hidden(Hidden::WORKSPACE + 4 * half, Ty::I32)
            }
            Self::DynamicSharedBytes => b.hidden(Hidden::DYNAMIC_SHARED_BYTES, Ty::I32),
            Self::TotalSharedBytes => b.add(
                Self::DynamicSharedBytes.read(b),
                one.like(b.environment.dynamic_shared_offset),
            ),
            Self::Clock(dropped) => b.lshr(counter("readcyclecounter"), Ty::I64.constant(dropped)),
            Self::Timer(dropped) => {
                let time = b.mul(
                    counter("readsteadycounter"),
                    Ty::I64.constant(NANOSECONDS_PER_TICK),
                );
                b.lshr(time, time.like(dropped))
            }
        }
    }
}

impl Operation for Special {
    fn meaning(&self) -> Meaning {
        Meaning::Source(match self {
            Self::Thread(0) => Source::Column,
            Self::Thread(_) => Source::Row,
            Self::BlockExtent(0) => Source::Width,
            Self::BlockExtent(_) => Source::Height,
            Self::Block(_) | Self::GridExtent(_) | Self::Workspace(_) => Source::Block,
            Self::DynamicSharedBytes | Self::TotalSharedBytes => Source::Block,
            Self::Multiprocessor | Self::Multiprocessors | Self::GridId => Source::Block,
            Self::Lane => Source::Lane,
            Self::Warp => Source::Warp,
            Self::Lanes(_) | Self::Clock(_) | Self::Timer(_) => Source::Unknown,
        })
    }

    fn emit(&self, b: &Builder, _: &[Value]) -> Vec<Value> {
        vec![self.read(b)]
    }
}
