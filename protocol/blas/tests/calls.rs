//! What the check of a call accepts, refuses and covers, and the call's bytes.

use telewarp_blas::{CallRoutine, Parameter, Refusal, Routine};
use telewarp_protocol::frame;

const A: i64 = 0x1_0000;
const B: i64 = 0x2_0000;
const C: i64 = 0x3_0000;

fn call(routine: &str, words: &[i64], scalars: &[f32]) -> CallRoutine {
    CallRoutine {
        routine: routine.into(),
        is_wide: false,
        allows_atomics: false,
        words: words.into(),
        host_scalars: Some(scalars.iter().map(|it| it.to_le_bytes().into()).collect()),
    }
}

/// Each extent's start and its length in `float`s.
fn floats(call: &CallRoutine) -> Vec<(i64, u64)> {
    let extents = call.check().unwrap().extents;
    extents
        .iter()
        .map(|it| (it.address.0 as i64, it.bytes / 4))
        .collect()
}

/// A 3 by 5 product of depth 7, with `A` transposed and every matrix padded.
fn gemm() -> CallRoutine {
    call(
        "Sgemm",
        &[1, 0, 3, 5, 7, 0, A, 8, B, 9, 0, C, 4],
        &[1.0, 0.5],
    )
}

fn with(mut call: CallRoutine, position: usize, word: i64) -> CallRoutine {
    call.words[position - 1] = word;
    call
}

#[test]
fn extents_end_at_the_last_element() {
    assert_eq!(floats(&gemm()), [(A, 23), (B, 43), (C, 19)]);
    let backwards = call("Saxpy", &[4, 0, A, -3, B, 0], &[2.0]);
    assert_eq!(floats(&backwards), [(A, 10), (B, 1)]);
    let packed = call("Stpmv", &[0, 0, 0, 4, A, B, 2], &[]);
    assert_eq!(floats(&packed), [(A, 10), (B, 7)]);
    let words = [0, 0, 2, 2, 2, 0, A, 2, 0, B, 2, -10, 0, C, 2, 4, 3];
    let strided = call("SgemmStridedBatched", &words, &[1.0, 0.0]);
    assert_eq!(floats(&strided), [(A, 4), (B - 80, 24), (C, 12)]);
}

#[test]
fn what_is_not_read_may_be_null() {
    let geam = call("Sgeam", &[0, 0, 2, 2, 0, A, 2, 0, 0, 2, C, 2], &[1.0, -0.0]);
    assert_eq!(floats(&geam), [(A, 4), (C, 4)]);
    assert_eq!(floats(&with(with(gemm(), 5, 0), 7, 0)), [(C, 19)]);
    assert_eq!(floats(&with(with(gemm(), 3, 0), 12, 0)), []);
}

#[test]
fn a_bad_argument_is_named_by_its_position() {
    for (position, word) in [
        (1, 3),
        (3, -1),
        (5, -1),
        (7, 0),
        (8, 6),
        (10, 6),
        (12, -8),
        (13, 2),
    ] {
        let refusal = with(gemm(), position, word).check().unwrap_err();
        assert!(
            matches!(refusal, Refusal::Invalid { position: at, .. } if at == position),
            "{refusal}"
        );
    }
}

#[test]
fn types_that_hipblas_lacks_are_unsupported() {
    let int8 = |output, compute| {
        let words = [
            0, 0, 4, 4, 4, 0, A, 3, 4, B, 3, 4, 0, C, output, 4, compute, -1,
        ];
        call("GemmEx", &words, &[1.0, 1.0]).check().map(drop)
    };
    assert_eq!(int8(10, 72), Ok(()));
    assert!(matches!(int8(0, 68), Err(Refusal::Unsupported(_))));
}

#[test]
fn what_no_client_sends_is_malformed() {
    let with_scalars = |scalars: &[f32]| call("Sgemm", &gemm().words, scalars);
    for bad in [
        call("Sgemm2", &gemm().words, &[1.0, 1.0]),
        call("Sgemm", &gemm().words[1..], &[1.0, 1.0]),
        call("Dgemm", &gemm().words, &[1.0, 1.0]),
        call("Snrm2", &[4, A, 1, 0], &[0.0]),
        with_scalars(&[1.0]),
        with_scalars(&[1.0; 3]),
        with(gemm(), 8, 1 << 32),
    ] {
        assert_eq!(bad.check().unwrap_err(), Refusal::Malformed, "{bad:?}");
    }
}

#[test]
fn no_arguments_give_an_extent_that_is_empty_or_wraps() {
    let mut random = fastrand::Rng::with_seed(6);
    let extremes = [-1, 0, i64::MAX, i64::MIN, 1 << 31, 1 << 61];
    for routine in Routine::all() {
        let mut accepted = 0;
        for _ in 0..300 {
            let word = |parameter: &Parameter| match parameter {
                _ if random.u8(..12) == 0 => extremes[random.usize(..extremes.len())],
                Parameter::Operand(_) => A * random.i64(1..100),
                Parameter::Leading => random.i64(8..12),
                _ if parameter.is_64_bits(true) => random.i64(1..4),
                Parameter::DataType | Parameter::Execution | Parameter::Compute => 0,
                _ => random.i64(0..2),
            };
            let mut call = call(
                &routine.name,
                &Vec::from_iter(routine.parameters.iter().map(word)),
                &[],
            );
            (call.is_wide, call.host_scalars) = (true, None);
            for extent in call.check().map_or(Vec::new(), |call| call.extents) {
                assert!(extent.bytes > 0 && extent.address.0.checked_add(extent.bytes).is_some());
                accepted += 1;
            }
        }
        assert!(accepted > 0, "{}", routine.name);
    }
}

#[test]
fn the_message_keeps_its_bytes() {
    const GOLDEN: &str = "47000000000800000000000000000000\
        0300000000000000000000000000000000000100000000000200000000000000\
        0000c03ffcffffff04000000537363616cffffff0000caffffff0400000001e5ffffff01000000";
    let message = call("Sscal", &[3, 0, A, 2], &[1.5]);
    let bytes = frame::to_bytes(&message);
    assert_eq!(
        String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))),
        GOLDEN
    );
    assert_eq!(frame::from_bytes::<CallRoutine>(&bytes).unwrap(), message);
}
