//! `shfl`, `vote`, `match` and `redux`. A form's last input is its mask of members.

use super::atomic::update;
use super::bits::gather;
use super::{Results, WARP};
use crate::expect::Expect;
use crate::form::{Form, Sample};

pub fn results(form: &Form, warp: &[Sample], lane: usize) -> Results {
    let members = warp[lane][form.inputs.len() - 1];
    let is_member = |lane: usize| (members >> lane) & 1 == 1;
    // The members whose `a` passes a test.
    let those = |test: &dyn Fn(u64) -> bool| {
        gather(WARP as u32, |i| {
            is_member(i as usize) && test(warp[i as usize][0])
        })
    };
    let everyone = those(&|_| true);
    let mut results = match form.opcode() {
        "shfl" => {
            let source = source_lane(form, lane, warp[lane])?;
            let from = source.unwrap_or(lane);
            let value = is_member(from).then_some(Expect::Bits(warp[from][0]));
            vec![
                value.unwrap_or(Expect::Any),
                Expect::truth(source.is_some()),
            ]
        }
        "vote" => {
            let ballot = those(&|a| (a != 0) != form.negates('a'));
            vec![match () {
                () if form.has("ballot") => Expect::Bits(ballot),
                () if form.has("all") => Expect::truth(ballot == everyone),
                () if form.has("any") => Expect::truth(ballot != 0),
                () => Expect::truth(ballot == 0 || ballot == everyone),
            }]
        }
        "match" => match those(&|a| a == warp[lane][0]) {
            same if form.has("any") => vec![Expect::Bits(same)],
            same if same == everyone => vec![Expect::Bits(same), Expect::truth(true)],
            _ => vec![Expect::Bits(0), Expect::truth(false)],
        },
        "redux" => {
            let kind = form.type_from_end(0)?;
            let mut others = (0..WARP).filter(|&other| other != lane && is_member(other));
            let step = |sum, other: usize| update(form, kind, [sum, warp[other][0], 0, 0]);
            let total = others.try_fold(warp[lane][0], |sum, i| Some(step(sum, i)? as u64));
            vec![Expect::Bits(total?)]
        }
        _ => return None,
    };
    // The predicate after `|` is optional.
    results.truncate(form.outputs.len());
    Some(results)
}

/// The lane that a shuffle reads, if that is in range.
fn source_lane(form: &Form, lane: usize, [_, b, c, _]: Sample) -> Option<Option<usize>> {
    let [b, clamp, segment] = [b, c, c >> 8].map(|field| field as usize % WARP);
    let first = lane & segment;
    let limit = first | (clamp & !segment);
    let source = match () {
        () if form.has("up") => return Some(lane.checked_sub(b).filter(|&from| from >= limit)),
        () if form.has("down") => lane + b,
        () if form.has("bfly") => lane ^ b,
        () if form.has("idx") => first | (b & !segment),
        () => return None,
    };
    Some((source <= limit).then_some(source))
}
