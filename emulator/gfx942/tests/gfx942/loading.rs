//! Code objects load as their metadata says, and no damage makes the loader or interpreter panic.

use std::collections::BTreeSet;

use telewarp_gfx942::{CodeObject, Device, LoadError, disassemble};

use crate::tools::{assemble, compile, kernel, line, run};

const SOURCE: &str = "
    #define EXPORT __attribute__((visibility(\"protected\")))
    EXPORT int calls = 40, *pointer = &calls;
    EXPORT __attribute__((amdgpu_kernel)) void count(int *out) { *out = ++*pointer; }
    EXPORT __attribute__((amdgpu_kernel)) void sizes(char a, double b, short *out) {
        *out = __builtin_amdgcn_workgroup_size_x();
    }";

#[test]
fn kernels_and_variables_are_found() {
    let image = compile(SOURCE, &["-O2"]);
    assert_eq!(
        CodeObject::image_len(&image[..CodeObject::HEADER_SIZE]),
        Ok(image.len())
    );
    let code = CodeObject::load(&image).unwrap();
    let sizes = code.kernel("sizes").unwrap();
    let explicit = sizes
        .arguments()
        .iter()
        .filter(|argument| !argument.is_hidden());
    assert!(
        explicit
            .map(|it| (it.offset, it.size))
            .eq([(0, 1), (8, 8), (16, 8)])
    );
    assert!(sizes.kernarg_size() > sizes.explicit_size() && code.kernel("calls").is_none());

    let mut out = [0];
    run(
        &Device::new(1),
        &code.kernel("count").unwrap(),
        line(1, 1),
        &mut out,
    )
    .unwrap();
    // SAFETY: the variable is an `int` of a code object that is still loaded.
    let calls = unsafe { *(code.variable("calls").unwrap().address as *const i32) };
    assert_eq!((out, calls), ([41], 41));
}

#[test]
fn preloaded_arguments_arrive() {
    let image = compile(
        SOURCE,
        &["-O2", "-mllvm", "-amdgpu-kernarg-preload-count=4"],
    );
    let mut out = [0];
    run(
        &Device::new(1),
        &kernel(&image, "count"),
        line(1, 1),
        &mut out,
    )
    .unwrap();
    assert_eq!(out, [41]);
}

#[test]
fn other_images_are_refused() {
    let error = |image: &[u8]| CodeObject::load(image).err().unwrap();
    assert_eq!(
        error(&compile(SOURCE, &["-mcpu=gfx90a"])),
        LoadError::WrongTarget(0x3f)
    );
    let missing = compile(
        &format!(
            "{SOURCE} extern __attribute__((visibility(\"default\"))) int missing; \
             int *p = &missing;"
        ),
        &[],
    );
    assert_eq!(
        error(&missing),
        LoadError::UndefinedSymbol("missing".into())
    );
    let image = compile(SOURCE, &[]);
    assert!(
        (0..image.len())
            .step_by(7)
            .all(|len| matches!(error(&image[..len]), LoadError::Invalid(_)))
    );
}

#[test]
fn damaged_code_objects_never_panic() {
    // With no branch in it, damage is unlikely to make it loop; these seeds do not.
    let image = assemble(
        "v_lshlrev_b32 v1, 2, v0; ds_write_b32 v1, v0; scratch_store_dword off, v0, off; \
         global_store_dword v1, v0, s[4:5]",
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 3];
    for _ in 0..20_000 {
        let mut damaged = image.clone();
        for _ in 0..rng.u32(1..5) {
            damaged[rng.usize(..image.len())] ^= 1 << rng.u32(..8);
        }
        let kernel = CodeObject::load(&damaged)
            .ok()
            .and_then(|code| code.kernels().next());
        let ran = kernel.map(|it| run(&Device::new(1), &it, line(1, 70), &mut [0u32; 70]).is_ok());
        outcomes[ran.map_or(0, |ran| 1 + usize::from(ran))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

#[test]
fn random_instructions_never_panic() {
    let marker = ".long 0xabadcafe, 0xbf800000";
    let image = assemble(&format!(
        "v_lshlrev_b32 v2, 3, v0; v_mov_b32 v4, 0; {marker}"
    ));
    let first = image
        .as_chunks()
        .0
        .iter()
        .position(|it| *it == 0xabad_cafe_u32.to_le_bytes())
        .unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut finished = BTreeSet::new();
    for _ in 0..300_000 {
        // Sparse bits favour the low registers, which the kernel has.
        let masks = [
            [!0; 2],
            [0xff3e_3f1f, 0xfc7e_3f1f],
            [0xffff_810e, 0x0438_1d0e],
        ];
        let words = masks[rng.usize(..3)].map(|mask: u32| rng.u32(..) & mask);
        let jumps = |name: &str| {
            ["branch", "pc_b64", "call"]
                .iter()
                .any(|it| name.contains(it))
        };
        let Some(inst) = disassemble(&words).filter(|inst| !jumps(&inst.mnemonic)) else {
            continue;
        };
        let mut image = image.clone();
        for (place, word) in image.as_chunks_mut().0[first..]
            .iter_mut()
            .zip(&words[..inst.len / 4])
        {
            *place = word.to_le_bytes();
        }
        if run(
            &Device::new(1),
            &kernel(&image, "test"),
            line(1, 64),
            &mut [0u64; 64],
        )
        .is_ok()
        {
            finished.insert(inst.mnemonic);
        }
    }
    assert!(
        finished.len() > 400,
        "only {} kinds of instruction ran",
        finished.len()
    );
}
