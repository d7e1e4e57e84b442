//! The parser and the index, on PTX written for the purpose.

use telewarp_ptx::Operand::{self, *};
use telewarp_ptx::texture::Descriptor;
use telewarp_ptx::{Chunk, Constant, Error, Module, Statement, limits};

const GRAMMAR: &str = include_str!("data/grammar.ptx");

/// Parses all of a module whose second line is `line`.
fn parse(line: &str) -> Result<Module, Error> {
    let module = Module::read(format!(".version 8.0 .target sm_80\n{line}"))?;
    module.check()?;
    Ok(module)
}

#[track_caller]
fn assert_operands(instruction: &str, expected: &[Operand]) {
    let module = parse(&format!(".entry k() {{ {instruction}; }}")).unwrap();
    match &module.body(&module.functions()[0]).unwrap().statements[..] {
        [Statement::Instruction(found)] => assert_eq!(found.operands, expected, "{instruction}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn operands() {
    let address = |base, offset| Address { base, offset };
    let pair = Pair(Name("d").into(), Sink.into());
    assert_operands("x d|_, !p, %tid.x", &[pair, Not("p"), Part("%tid", "x")]);
    assert_operands(
        "x [a+-8], [a - 4 + 2*3], [16], [a].unified",
        &[
            address(Some("a"), -8),
            address(Some("a"), 2),
            address(None, 16),
            address(Some("a"), 0),
        ],
    );
    assert_operands(
        "x a+8, a[i+1], -r.h0",
        &[
            Offset("a", 8),
            Element("a", Offset("i", 1).into()),
            Negate(Part("r", "h0").into()),
        ],
    );
    let coordinates = Vector(vec![Name("u"), Name("v")]);
    assert_operands(
        "tex.2d [t, {u, v}]",
        &[Texture(vec![Name("t"), coordinates])],
    );
    assert_operands(
        "call (r), f, ()",
        &[List(vec![Name("r")]), Name("f"), List(vec![])],
    );
}

#[test]
fn constants() {
    use Constant::{F32, F64, Int};
    for (text, value) in [
        ("0x1eU + 010 + 0b11 + 0", Int(41)),
        ("0xFFFFFFFFFFFFFFFF", Int(-1)),
        ("(1 + 2) * 3 - 4 / 2 << 1 | 1", Int(15)),
        ("10 - 3 - 2", Int(5)),
        ("-8 >> 1", Int(-4)),
        ("(.u64)-8 >> 60", Int(15)),
        ("~0 >> 63", Int(1)),
        ("-1 < 0", Int(1)),
        ("-1 < 0U", Int(0)),
        ("-7 / 2", Int(-3)),
        ("-1 % 10", Int(5)),
        ("!3 || 1.5 >= 2.0 ? 1 : WARP_SZ", Int(32)),
        ("-0f3F800000", F32(0xBF80_0000)),
        ("0d4000000000000000", F64(2.0)),
        ("1.5e+2 + 1. + .25 + 25E-2", F64(151.5)),
    ] {
        assert_operands(&format!("x {text}"), &[Constant(value)]);
    }
}

#[test]
fn the_index_is_the_same_however_the_file_was_saved() {
    let windows = [
        b"\xEF\xBB\xBF// \xE9\r\n",
        GRAMMAR.replace('\n', "\r\n").as_bytes(),
        b"\0\0?",
    ]
    .concat();
    for text in [GRAMMAR.as_bytes(), &windows] {
        let module = Module::read(text).unwrap();
        module.check().unwrap();
        assert_eq!(
            format!("{} {}", module.version(), module.target()),
            "8.8 sm_90a"
        );
        let kernel = module.kernel("kernel").unwrap();
        let params: Vec<_> = kernel
            .params
            .iter()
            .map(|param| (param.offset, param.size))
            .collect();
        assert_eq!(params, [(0, 1), (16, 20), (40, 8), (48, 2)]);
        assert_eq!(
            (kernel.param_bytes, kernel.max_threads),
            (50, Some([64, 2, 1]))
        );
        assert!(module.kernel("plain").is_none());
    }
}

#[test]
fn uses_follow_calls_aliases_and_scopes() {
    let module = Module::read(GRAMMAR).unwrap();
    assert_eq!(module.static_shared_bytes(&module.kernels()[0]), Ok(24 + 3));
    let taken: Vec<_> = module
        .address_taken()
        .iter()
        .map(|&id| &module[id].name)
        .collect();
    assert_eq!(taken, ["plain", "listed"]);
}

#[test]
fn variables_fill_one_block() {
    const BASE: u64 = 0x7000_0000_1200;
    let module = Module::read(GRAMMAR).unwrap();
    let variables = module.variables();
    let slots: Vec<_> = variables
        .iter()
        .map(|slot| (&*slot.name, slot.offset))
        .collect();
    let places = [
        ("pairs", 0),
        ("floats", 16),
        ("pointers", 32),
        ("masked", 56),
        ("inner", 60),
    ];
    // They follow a texture reference, which is a whole descriptor, and a sampler.
    let first = Descriptor::BYTES + 8;
    let places = places.map(|(name, offset)| (name, first + offset));
    assert_eq!(slots[2..], places);
    assert!(variables.get("inner").is_none() && variables.get("elsewhere").is_none());
    let plain = module.function("plain").unwrap().id.pointer();
    let bytes = [
        [1u16, 2, 0, 0, 3, 0, 4, 5]
            .map(u16::to_le_bytes)
            .as_flattened(),
        [1.0, -0.5, f32::from_bits(0x7FC0_0001), 10.0]
            .map(f32::to_le_bytes)
            .as_flattened(),
        [BASE + first + 20, BASE + first, plain]
            .map(u64::to_le_bytes)
            .as_flattened(),
        &[0x06, ((BASE + first + 256) >> 8) as u8, 0, 0, 9, 0, 0, 0],
    ]
    .concat();
    assert_eq!(
        variables.contents(BASE),
        [Chunk {
            offset: first,
            bytes
        }]
    );
}

#[test]
fn the_parts_of_a_linked_module_merge() {
    let first = ".extern .global .u8 a; .weak .global .u8 b = 1; .weak .func f() {}";
    let second = ".version 8.5 .target sm_86 .visible .global .u8 a = 2; .weak .global .u8 b = 3;
                  .visible .func f() { ret; }";
    let module = parse(&[first, second].concat()).unwrap();
    assert_eq!(module.target().sm, 86);
    assert_eq!(module.variables().contents(0)[0].bytes, [2, 1]);
    let [strong] = module.functions() else {
        panic!("{:?}", module.functions())
    };
    assert_eq!(module.body(strong).unwrap().statements.len(), 1);
}

#[test]
fn zeros_take_no_memory() {
    let module = parse(".global .u8 a[2][1 << 38] = {{1}, {2}};").unwrap();
    let chunks = [(0, 1), (1 << 38, 2)].map(|(offset, byte)| Chunk {
        offset,
        bytes: vec![byte],
    });
    assert_eq!(module.variables().contents(0), chunks);
}

#[test]
fn a_broken_body_fails_alone() {
    let module = Module::read(".version 8.0 .target sm_80 .entry a() { ? } .entry b() {}").unwrap();
    let parses = |name| module.body(module.function(name).unwrap()).is_ok();
    assert_eq!(
        (parses("a"), parses("b"), module.check().is_ok()),
        (false, true, false)
    );
}

#[test]
fn errors_point_at_their_cause() {
    // `^` marks the position, and is removed.
    for (line, message) in [
        (
            ".entry k() { mov.b32 a, 1 ^ret; }",
            "expected `,` or `;`, found `ret`",
        ),
        (".entry k() { mov.b32 a, ^; }", "expected an operand"),
        (".entry k() { x 1 ^/ 0; }", "division by zero"),
        (".entry k() { x ^18446744073709551616; }", "64 bits"),
        (".entry k() { .reg ^.b33 a; }", "expected a type"),
        (".entry k() ^{ ret;", "never closed"),
        (".entry k() {} .entry ^k() {}", "defined twice"),
        (".entry k(.param .b8 ^a[40000]) {}", "32764 bytes"),
        ("^/* ", "never closed"),
        (".address_size ^32", "64-bit"),
        (".global .align ^3 .b8 a;", "power of two"),
        (".global .b8 a[2] = {1, 2, ^3};", "more values"),
        (".global .b64 ^a[1 << 62];", "limit"),
        (".global .u64 a = ^b;", "`b` is neither"),
        (".shared .u8 a = ^1;", "no initialiser"),
        (".func f(); .alias f, ^g;", "no function"),
        ("^#include <a>", "preprocessed"),
    ] {
        let error = parse(&line.replace('^', "")).unwrap_err();
        let expected = format!("line 2, column {}: ", line.find('^').unwrap() + 1);
        let found = error.to_string();
        assert!(
            found.starts_with(&expected) && found.contains(message),
            "{line}: {found}"
        );
    }
}

#[test]
fn nesting_is_limited() {
    let depth = 100 * limits::NESTING as usize;
    for (before, open, close) in [
        ("", "{", "}"),
        ("x ", "{", "}"),
        ("x ", "(", ")"),
        ("x ", "-", ""),
        ("x ", "a[", "]"),
        ("x ", "1?1:", ""),
    ] {
        let (open, close) = (open.repeat(depth), close.repeat(depth));
        let error = parse(&format!(".entry k() {{ {before}{open}1{close}; }}")).unwrap_err();
        assert!(error.message.contains("nested deeper"), "{error}");
    }
}

#[test]
fn the_size_of_a_body_is_limited() {
    let body = ";".repeat(limits::ITEMS as usize + 1);
    let error = parse(&format!(".entry k() {{{body}}}")).unwrap_err();
    assert!(error.message.contains("more than the limit"), "{error}");
}

#[test]
fn no_body_is_parsed_past_its_end() {
    // Skipping counts the braces in a line marker, and parsing does not.
    let error = parse(".entry a() {\n#1 } .entry b() {\n}").unwrap_err();
    assert_eq!((error.location.line, error.location.column), (3, 5));
}

/// Replaces a few short stretches with others from the same text, or cuts it short.
#[test]
fn mutated_text_gives_a_module_or_an_error_within_the_text() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let mut text = GRAMMAR.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=text.len());
            let end = text.len().min(at + random.usize(..6));
            let source = &GRAMMAR.as_bytes()[random.usize(..GRAMMAR.len() - 12)..];
            match random.u8(..10) {
                0 => text.truncate(at),
                1 => text.insert(at, random.u8(..)),
                2 => _ = text.splice(at..end, "é".bytes()),
                3 => {
                    _ = text.splice(
                        at..end,
                        (u64::MAX >> random.u8(..64)).to_string().into_bytes(),
                    )
                }
                _ => _ = text.splice(at..end, source[..random.usize(..12)].to_vec()),
            }
        }
        let result = Module::read(text.clone()).and_then(|module| {
            module.variables().contents(u64::MAX);
            module.address_taken();
            for kernel in module.kernels() {
                module.static_shared_bytes(kernel)?;
            }
            module.check()
        });
        let Err(Error { location, .. }) = result else {
            accepted += 1;
            continue;
        };
        refused += 1;
        let line = text
            .split(|&byte| byte == b'\n')
            .nth(location.line as usize - 1);
        assert!((1..=line.unwrap().len() + 1).contains(&(location.column as usize)));
    }
    assert!(
        accepted > 1000 && refused > 1000,
        "{accepted} and {refused}"
    );
}
