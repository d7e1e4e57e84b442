//! Linking units of PTX.

use telewarp_ptx::link::{LinkError, Linker, Unit};
use telewarp_ptx::{Module, image};

fn unit(name: &str, body: &str) -> Unit {
    Unit::read(name, format!(".version 8.0\n.target sm_80\n{body}")).unwrap()
}

fn linker(bodies: &[&str]) -> Result<Linker, LinkError> {
    let mut linker = Linker::default();
    for (name, body) in ('a'..).zip(bodies) {
        linker.add(unit(&name.to_string(), body))?;
    }
    Ok(linker)
}

fn link(bodies: &[&str]) -> Result<Module, LinkError> {
    Ok(Module::read(linker(bodies)?.finish_whole()?).unwrap())
}

#[test]
fn a_private_name_gives_way_to_a_public_one_and_never_defines_it() {
    let private = ".global .u8 x[3]; .entry k() { mov.u64 %r, x; }";
    let module = link(&[private, ".visible .global .u8 x[5];"]).unwrap();
    assert_eq!(module.variables().get("x").unwrap().size, 5);
    assert!(module.text().contains("mov.u64 %r, x$0;"));

    let user = ".extern .global .u8 x[3]; .func f() { mov.u64 %r, x; } .entry j() { call f; }";
    let error = link(&[private, user]).unwrap_err();
    assert_eq!(error.to_string(), "undefined reference to `x` in b");
}

#[test]
fn new_names_are_new() {
    let module = link(&[".global .u8 x, x$1;", ".global .u8 x, x$$1;"]).unwrap();
    assert_eq!(module.variables().iter().count(), 4);
}

#[test]
fn the_largest_common_variable_is_kept() {
    let sizes = [4, 16, 8].map(|size| format!(".common .global .u8 x[{size}];"));
    let module = link(&sizes.each_ref().map(String::as_str)).unwrap();
    assert_eq!(module.variables().get("x").unwrap().size, 16);
}

#[test]
fn dynamic_shared_memory_is_not_undefined() {
    let uses = |kernel| format!(".extern .shared .b8 s[]; .entry {kernel}() {{ mov.u32 %r, s; }}");
    assert_eq!(link(&[&uses("j"), &uses("k")]).unwrap().kernels().len(), 2);
}

#[test]
fn units_must_agree() {
    let declared = ".extern .func f(.param .b32 x);";
    for other in [
        ".visible .func f(.param .b64 x) {}",
        ".visible .global .u32 f;",
    ] {
        let error = link(&[declared, other]).unwrap_err();
        assert!(matches!(error, LinkError::Mismatch { .. }), "{error}");
    }
    link(&[declared, ".visible .func f(.param .f32 y) {}"]).unwrap();
}

#[test]
fn a_library_gives_what_is_needed_in_any_order() {
    let mut linker = linker(&[".extern .func f(); .entry k() { call f; }"]).unwrap();
    let library = [
        ".visible .func g() {}",
        ".visible .func unneeded() {}",
        ".extern .func g(); .visible .func f() { call g; }",
    ];
    linker
        .add_needed(library.map(|body| unit("member", body)).into())
        .unwrap();
    let module = Module::read(linker.finish_whole().unwrap()).unwrap();
    assert!(module.function("g").unwrap().body.is_some() && module.function("unneeded").is_none());
}

#[test]
fn a_broken_body_spoils_only_itself() {
    let second =
        ".func broken() { 99999999999999999999 é } .global .u8 x; .entry k() { mov.u64 %r, x; }";
    let module = link(&[".global .u8 x;", second]).unwrap();
    assert!(module.text().contains("mov.u64 %r, x$1;"));
    assert!(module.body(module.function("broken").unwrap()).is_err());
    module.body(module.function("k").unwrap()).unwrap();
}

#[test]
fn a_cubin_gives_back_its_text() {
    let text = linker(&[".entry j() {}", ".entry k() {}"])
        .unwrap()
        .finish()
        .unwrap();
    let cubin = image::cubin_of(&text);
    assert_eq!(image::extent(&cubin), Ok(image::Extent::Exact(cubin.len())));
    assert_eq!(
        image::ptx(&cubin).unwrap().trim_ascii(),
        text.trim().as_bytes()
    );
}

/// Each unit declares some of a few names, in any way, and points at them. Whatever links must give
/// each pointer the variable that the rules of linkage choose.
#[test]
fn pointers_reach_the_right_definition() {
    const NAMES: [&str; 3] = ["x", "x$1", "add"];
    const WAYS: [&str; 4] = ["", ".extern", ".weak", ".visible"];
    let (mut random, mut linked) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..500 {
        let ways = [(); 3].map(|()| NAMES.map(|_| random.usize(..WAYS.len())));
        let bodies = [0, 1, 2].map(|unit| {
            let declare = |(at, name)| {
                let way = WAYS[ways[unit][at]];
                let value = if way == ".extern" {
                    String::new()
                } else {
                    format!("= {}", unit + 1)
                };
                format!("{way} .global .u8 {name} {value}; .global .u64 p{unit}{at} = {name};")
            };
            NAMES
                .into_iter()
                .enumerate()
                .map(declare)
                .collect::<String>()
        });
        let with = |at: usize, way| (0..3).filter(move |&unit| WAYS[ways[unit][at]] == way);
        let public = |at| with(at, ".visible").chain(with(at, ".weak")).next();
        let is_sound = |at| {
            with(at, ".visible").count() < 2
                && (public(at).is_some() || with(at, ".extern").count() == 0)
        };
        let outcome = link(&bodies.each_ref().map(String::as_str));
        assert_eq!(outcome.is_ok(), (0..3).all(is_sound), "{bodies:?}");
        let Ok(module) = outcome else { continue };
        let mut memory = vec![0; module.variables().size() as usize];
        for chunk in module.variables().contents(0) {
            memory[chunk.offset as usize..][..chunk.bytes.len()].copy_from_slice(&chunk.bytes);
        }
        for (unit, at) in (0..9).map(|n| (n / 3, n % 3)) {
            let pointer = module.variables().get(&format!("p{unit}{at}")).unwrap();
            let value = memory[usize::from(memory[pointer.offset as usize])];
            let owner = if ways[unit][at] == 0 {
                Some(unit)
            } else {
                public(at)
            };
            assert_eq!(Some(usize::from(value) - 1), owner, "{bodies:?}");
        }
        linked += 1;
    }
    assert!(linked > 50);
}
