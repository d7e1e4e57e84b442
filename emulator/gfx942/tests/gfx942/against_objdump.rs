//! Decoding agrees with llvm-objdump: on the name, the length and the operands.

use std::collections::BTreeSet;

use telewarp_gfx942::{Disassembly, disassemble};

use crate::against_host::{FLOATS, INTEGERS, PROGRAMS};
use crate::tools::{compile, llvm};

/// The starts of the names of all gfx942 instructions that the interpreter refuses.
const REFUSED: &[&str] = &[
    "buffer_",
    "s_buffer_",
    "s_atomic_",
    "s_store_",
    "s_scratch_",
    "v_smfmac_",
    "global_load_lds_",
    "scratch_load_lds_",
    "ds_append",
    "ds_consume",
    "ds_condxchg",
    "ds_nop",
    "ds_read_addtid",
    "ds_write_addtid",
    "ds_wrap",
    "ds_wrxchg2",
    "s_atc_probe",
    "s_cbranch_cdbg",
    "s_cbranch_g_fork",
    "s_cbranch_i_fork",
    "s_cbranch_join",
    "s_dcache_discard",
    "s_endpgm_",
    "s_rfe_",
    "s_sendmsg",
    "s_sethalt",
    "s_setkill",
    "s_setvskip",
    "v_clrexcp",
    "v_cube",
    "v_cvt_pkaccum",
    "v_cvt_sr_",
    "v_exp_legacy",
    "v_log_legacy",
    "v_mqsad_u32",
    "v_screen_partition",
];

/// One instruction that LLVM knows: its address, its dwords, and its text in our form.
fn objdump(image: &[u8]) -> Vec<(u64, Vec<u32>, Disassembly)> {
    let text = String::from_utf8(llvm("llvm-objdump", &["-d", "--mcpu=gfx942"], image)).unwrap();
    let parse = |line: &str| {
        let (assembly, comment) = line.strip_prefix('\t')?.split_once("//")?;
        let (address, encoding) = comment.split_once(':')?;
        let words = encoding
            .split_whitespace()
            .map_while(|it| u32::from_str_radix(it, 16).ok());
        let words: Vec<u32> = words.collect();
        let mut tokens = assembly
            .split_whitespace()
            .map(|token| token.trim_end_matches(','));
        let name = tokens
            .next()
            .filter(|name| !name.starts_with('.') && !line.contains("/*"))?;
        let suffixes = ["_e32", "_e64", "_sdwa", "_dpp"];
        let name = suffixes
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
        let is_control = words[0] >> 23 == 0x17f;
        let operands = tokens
            .filter(|_| !is_control)
            .filter_map(normalise)
            .collect();
        let disassembly = Disassembly {
            len: 4 * words.len(),
            mnemonic: name.into(),
            operands,
        };
        Some((
            u64::from_str_radix(address.trim(), 16).ok()?,
            words,
            disassembly,
        ))
    };
    text.lines().filter_map(parse).collect()
}

/// Writes a number as the dword that it is, and drops what is neither operand nor offset.
fn normalise(token: &str) -> Option<String> {
    let number = |text: &str| match text.split_once("0x") {
        Some((sign, digits)) => i64::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None => text.parse().ok(),
    };
    let inner = |prefix| {
        token
            .strip_prefix(prefix)
            .map(|rest: &str| rest.trim_end_matches(')'))
    };
    if let Some(operand) = inner("sext(").or(inner("lit(")) {
        return normalise(operand);
    } else if let Some(operand) = inner("neg(") {
        return normalise(&format!("-{operand}"));
    } else if let Some((name, value)) = token
        .split_once(':')
        .filter(|it| it.0.starts_with("offset"))
    {
        return number(value)
            .filter(|&value| value != 0)
            .map(|value| format!("{name}:{value}"));
    }
    let is_modifier = token.contains(['(', ')', '"'])
        || token.contains(':') != token.contains('[')
        || token.contains(":[")
        || [
            "off",
            "clamp",
            "sc0",
            "sc1",
            "nt",
            "glc",
            "row_mirror",
            "row_half_mirror",
        ]
        .contains(&token);
    let token = token.replace("0.15915494309189532", "0.15915494");
    (!is_modifier).then(|| number(&token).map_or(token, |value| (value as i32).to_string()))
}

/// What we make of `words`, if it differs from what LLVM does.
fn difference(words: &[u32], theirs: &Disassembly) -> Option<String> {
    let ours = disassemble(words).map(|ours| Disassembly {
        operands: ours
            .operands
            .iter()
            .filter_map(|it| normalise(it))
            .collect(),
        ..ours
    });
    let mut theirs = theirs.clone();
    // The numbers within `hwreg(...)`, `gpr_idx(...)` and `swizzle(...)` are no operands.
    if ["s_getreg", "s_setreg", "s_set_gpr_idx_on", "ds_swizzle"]
        .iter()
        .any(|it| theirs.mnemonic.starts_with(it))
    {
        let ours = ours.as_ref().map_or(&[][..], |ours| &ours.operands);
        theirs
            .operands
            .retain(|it| it.starts_with(['s', 'v', 'a', 'm', 'e']) || ours.contains(it));
    }
    (ours.as_ref() != Some(&theirs)).then(|| format!("{words:08x?}: {ours:?}, not {theirs:?}"))
}

#[test]
fn compiled_code() {
    let images = [&INTEGERS, &FLOATS, &PROGRAMS]
        .into_iter()
        .flat_map(|suite| &suite.images);
    let instructions: Vec<_> = images.flat_map(|image| objdump(image)).collect();
    assert!(instructions.len() > 50_000);
    let wrong = instructions
        .iter()
        .filter_map(|(_, words, theirs)| difference(words, theirs));
    let wrong: Vec<_> = wrong.take(20).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Every opcode of every encoding, with several sets of operands, since LLVM wants unused fields
/// to be zero.
fn candidates() -> Vec<[u32; 2]> {
    let three = |a: u32, b: u32, c: u32| a | b << 9 | c << 18;
    let vector = [
        (264, 0, 0),
        (264, 272, 0),
        (264, 272, 288),
        (264, 272, 4),
        (264, 4, 0),
        (4, 130, 0),
        (242, 272, 288),
    ];
    let vector = vector.map(|(a, b, c)| three(a, b, c));
    let packed = [vector, vector.map(|it| it | 3 << 27)].concat();
    let fields = |values: [u32; 4]| -> Vec<u32> {
        (0..16)
            .map(|used| {
                (0..4)
                    .map(|n| ((used >> n & 1) * values[n]) << (8 * n))
                    .sum()
            })
            .collect()
    };
    let flat = [fields([2, 4, 8, 12]), fields([2, 4, 0x7f, 12])].concat();
    let literal = [0x1234];
    let sdwa_and_dpp = [
        0x0605_1608,
        0x0605_0008,
        0x0005_1608,
        0x0005_0008,
        0xff01_0108,
    ];
    // The first dword without its opcode, the opcode's place and width, and the operands.
    type Encoding<'a> = (u32, u32, u32, &'a [u32], &'a [u32]);
    let encodings: [Encoding<'_>; 14] = [
        (
            0x8000_0000,
            23,
            7,
            &[0x04_0c08, 0x04_ff85, 0x00_0c08],
            &literal,
        ),
        (0xb000_0000, 23, 5, &[0x04_f801, 0x00_f801], &literal),
        (0xbe80_0000, 8, 8, &[0x04_0008, 0x04_0000, 0x00_0008], &[0]),
        (0xbf00_0000, 16, 7, &[0x0c08], &[0]),
        (0xbf80_0000, 16, 7, &[0, 1], &[0]),
        (
            0xc000_0000,
            18,
            8,
            &[0x2_0402, 0x2_4402, 0x0402, 0x0400, 0],
            &[0x0c00_0010, 8, 0],
        ),
        (
            0x0000_0000,
            25,
            6,
            &[0x08_2108, 0x08_20f2, 0x08_20ff],
            &literal,
        ),
        (0x0000_0000, 25, 6, &[0x08_20f9, 0x08_20fa], &sdwa_and_dpp),
        (0x7c00_0000, 17, 8, &[0x2108, 0x20f9], &[0x0605_8408]),
        (0x7e00_0000, 9, 8, &[0x08_0108, 0x08_00ff, 0], &literal),
        (0x7e00_0000, 9, 8, &[0x08_00f9, 0x08_00fa], &sdwa_and_dpp),
        (
            0xd000_0000,
            16,
            10,
            &[0x20, 0x0120, 0x1020],
            &[&vector[..], &packed].concat(),
        ),
        (0xd800_0000, 17, 8, &[0x0201, 0], &fields([2, 4, 8, 12])),
        (
            0xdc00_0000,
            18,
            7,
            &[0x10, 0x1_0010, 0x4010, 0x6010, 0x8010, 0x1_8010],
            &flat,
        ),
    ];
    let mut all = BTreeSet::new();
    for (base, shift, bits, firsts, seconds) in encodings {
        for opcode in 0..1 << bits {
            for first in firsts {
                all.extend(
                    seconds
                        .iter()
                        .map(|&second| [base | opcode << shift | first, second]),
                );
            }
        }
    }
    for opcode in 0..128 {
        all.extend(packed.iter().flat_map(|&it| {
            [0x4020, 0x8020].map(|first| [0xd380_0000 | opcode << 16 | first, it])
        }));
        all.extend([
            [0xe000_0000 | opcode << 18, 0],
            [0xe000_0000 | opcode << 18, 0x8001_0400],
        ]);
    }
    all.into_iter().collect()
}

#[test]
fn every_opcode() {
    // Two `s_nop`s after each bring LLVM back in step, whatever it made of the second dword.
    let candidates = candidates();
    let source: String = (candidates.iter())
        .map(|[first, second]| format!(".long {first}, {second}, 0xbf800000, 0xbf800000\n"))
        .collect();
    let listing = objdump(&compile(&format!(".p2align 4\n{source}"), &["-xassembler"]));

    let ours = candidates.iter().filter_map(|words| disassemble(words));
    let mut unconfirmed: BTreeSet<String> = ours.map(|it| it.mnemonic).collect();
    let supported = unconfirmed.clone();
    assert!(supported.len() > 900);
    let (mut wrong, mut refused) = (Vec::new(), BTreeSet::new());
    for (_, words, theirs) in listing.iter().filter(|(address, ..)| address % 16 == 0) {
        if disassemble(words).is_some() {
            wrong.extend(difference(words, theirs));
            unconfirmed.remove(&theirs.mnemonic);
        } else if !supported.contains(&theirs.mnemonic) {
            refused.insert(theirs.mnemonic.as_str());
        }
    }
    refused.retain(|name| !REFUSED.iter().any(|start| name.starts_with(start)));
    wrong.truncate(30);
    assert!(
        wrong.is_empty() && unconfirmed.is_empty() && refused.is_empty(),
        "{}\nunknown to LLVM: {unconfirmed:?}\nmissing: {refused:?}",
        wrong.join("\n")
    );
}
