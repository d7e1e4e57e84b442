//! Vector comparisons. Each type has one closure, which says how the operands relate; the low bits
//! of an opcode are the set of relations for which its comparison holds.

use super::row::{Denormals, Halves, Relation, Row, row};

const FLOAT_CONDITIONS: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_CONDITIONS: [&str; 8] = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

#[inline(always)]
fn relate<T: PartialOrd>(a: T, b: T) -> Relation {
    let ordered = u32::from(a < b) | u32::from(a == b) << 1 | u32::from(a > b) << 2;
    Relation(if ordered == 0 { 1 << 3 } else { ordered })
}

/// Tests a float of `WIDTH` bits against a mask of classes: two kinds of NaN, then from negative
/// infinity through the zeros to positive infinity.
#[inline(always)]
fn classify<const WIDTH: u32, const MANTISSA: u32>(bits: u64, classes: u32) -> Relation {
    let sign = 1 << (WIDTH - 1);
    let (magnitude, infinity) = (bits & (sign - 1), (sign - 1) >> MANTISSA << MANTISSA);
    let rank = u32::from(magnitude != 0)
        + u32::from(magnitude >> MANTISSA != 0)
        + u32::from(magnitude == infinity);
    let class = match () {
        () if magnitude > infinity => (magnitude >> (MANTISSA - 1) & 1) as u32,
        () if bits & sign != 0 => 5 - rank,
        () => 6 + rank,
    };
    Relation(classes >> class & 1)
}

pub fn rows() -> Vec<Row> {
    let families: [(Row, &[&str]); 9] = [
        (row(0x20, "f16", relate::<f32>).short(), &FLOAT_CONDITIONS),
        (row(0x40, "f32", relate::<f32>), &FLOAT_CONDITIONS),
        (row(0x60, "f64", relate::<f64>), &FLOAT_CONDITIONS),
        (row(0xa0, "i16", relate::<i32>).short(), &INTEGER_CONDITIONS),
        (row(0xa8, "u16", relate::<u32>).short(), &INTEGER_CONDITIONS),
        (row(0xc0, "i32", relate::<i32>), &INTEGER_CONDITIONS),
        (row(0xc8, "u32", relate::<u32>), &INTEGER_CONDITIONS),
        (row(0xe0, "i64", relate::<i64>), &INTEGER_CONDITIONS),
        (row(0xe8, "u64", relate::<u64>), &INTEGER_CONDITIONS),
    ];
    let classes = [
        row(0x10, "f32", |a: f32, classes| {
            classify::<32, 23>(a.to_bits().into(), classes)
        }),
        row(0x12, "f64", |a: f64, classes| {
            classify::<64, 52>(a.to_bits(), classes)
        }),
        row(0x14, "f16", |a: Halves, classes| {
            classify::<16, 10>(a.0.into(), classes)
        }),
    ];

    let mut rows = Vec::new();
    // Every comparison has a twin, `distance` opcodes on, that also writes EXEC.
    let mut add = |row: Row, condition: &str, distance: u32| {
        let twin = row.alias(
            row.opcode + distance,
            &format!("v_cmpx_{condition}_{}", row.name),
        );
        rows.push(Row {
            writes_exec: true,
            ..twin
        });
        rows.push(row.alias(row.opcode, &format!("v_cmp_{condition}_{}", row.name)));
    };
    for (family, conditions) in families {
        for (relations, condition) in (0..).zip(conditions) {
            let opcode = family.opcode + relations;
            add(
                Row {
                    opcode,
                    flag: Some(relations),
                    ..family.clone()
                },
                condition,
                0x10,
            );
        }
    }
    for class in classes {
        add(class.denormals(Denormals::Kept), "class", 1);
    }
    rows
}
