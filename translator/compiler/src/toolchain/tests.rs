use std::ffi::OsString;
use std::io::Write;
use std::process::Stdio;

use tempfile::TempDir;

use super::*;

fn installed() -> Toolchain {
    Toolchain::find(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/llvm")]).unwrap()
}

fn kernel(name: &str, body: &str) -> String {
    format!("define amdgpu_kernel void @{name}(ptr addrspace(1) %out) {{\n{body}\nret void\n}}\n")
}

fn count(haystack: &[u8], needle: &str) -> usize {
    String::from_utf8_lossy(haystack).matches(needle).count()
}

/// A prefix whose clang introduces itself with `greeting`, and compiles by running `script`.
fn fake(greeting: &str, script: &str) -> TempDir {
    let prefix = TempDir::new().unwrap();
    let bin = prefix.path().join("bin");
    fs::create_dir(&bin).unwrap();
    fs::write(bin.join("ld.lld"), "").unwrap();
    // Written by another process: a descriptor of ours could leak into a concurrent test's fork,
    // and a file that is open for writing cannot be run.
    let mut writer = Command::new("sh");
    writer
        .args(["-c", "cat > clang && chmod +x clang"])
        .current_dir(bin)
        .stdin(Stdio::piped());
    let mut writer = writer.spawn().unwrap();
    let text = format!("#!/bin/sh\n[ $1 = -v ] && printf '{greeting}' && exit\n{script}\n");
    writer
        .stdin
        .take()
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
    assert!(writer.wait().unwrap().success());
    prefix
}

const CAPABLE: &str = r"clang version 20.1.0\n amdgcn - AMD GCN GPUs\n";

fn chosen(prefix: &Path) -> Result<Toolchain, Error> {
    find::find(&[], |name| {
        (name == "TELEWARP_LLVM").then(|| OsString::from(prefix))
    })
}

#[test]
fn links_kernels_into_one_reproducible_code_object() {
    let toolchain = installed();
    let build = || {
        let store = |name| kernel(name, "store i32 7, ptr addrspace(1) %out");
        let compile = |name| {
            toolchain
                .compile_object(&store(name), Target::Gfx942)
                .unwrap()
        };
        toolchain.link(&["one", "two"].map(compile)).unwrap()
    };
    let code = build();
    // A shared object for AMDGPU under the HSA ABI, with code object version 5.
    assert_eq!(
        (&code[7..9], &code[16..20]),
        (&[64, 3][..], &[3, 0, 224, 0][..])
    );
    assert!(count(&code, "one.kd") > 0 && count(&code, "two.kd") > 0);
    assert_eq!(code, build());
}

#[test]
fn bad_ir_is_rejected() {
    let toolchain = installed();
    let calls_nothing = kernel("k", "call void @absent()") + "declare void @absent()";
    let undominated = kernel("k", "%a = add i32 %b, 1\n%b = add i32 %a, 1");
    for ir in ["nonsense", &calls_nothing, &undominated] {
        let error = toolchain.compile(ir, Target::Gfx942).unwrap_err();
        assert!(matches!(error, Error::Rejected(_)), "{ir}: {error}");
    }
}

#[test]
fn a_kernel_too_large_for_the_gpu_is_told_apart() {
    let ir = kernel("k", "store volatile i8 1, ptr addrspace(3) @lds")
        + "@lds = internal addrspace(3) global [100000 x i8] undef";
    let error = installed().compile(&ir, Target::Gfx942).unwrap_err();
    assert!(matches!(error, Error::GpuLimit(_)), "{error}");
}

#[test]
fn memory_is_capped() {
    let limits = Limits {
        memory_bytes: 32 << 20,
        ..Limits::default()
    };
    let error = installed()
        .with_limits(limits)
        .compile("", Target::Gfx942)
        .unwrap_err();
    assert!(matches!(error, Error::MemoryLimit(_)), "{error}");
}

#[test]
fn time_is_capped_however_much_the_tool_says() {
    let limits = Limits {
        time: Duration::from_millis(50),
        ..Limits::default()
    };
    for script in ["sleep 1000", "yes"] {
        let prefix = fake(CAPABLE, script);
        let toolchain = chosen(prefix.path()).unwrap().with_limits(limits);
        let error = toolchain.compile("", Target::Gfx942).unwrap_err();
        assert!(matches!(error, Error::TimeLimit(_)), "{error}");
    }
}

#[test]
fn a_crash_is_told_apart() {
    let prefix = fake(CAPABLE, "kill -SEGV $$");
    let error = chosen(prefix.path())
        .unwrap()
        .compile("", Target::Gfx942)
        .unwrap_err();
    assert!(matches!(error, Error::Crashed { .. }), "{error}");
}

#[test]
fn the_users_choice_is_final_and_its_fault_is_named() {
    for (greeting, why) in [
        (
            r"clang version 18.1.0\n amdgcn - AMD GCN GPUs\n",
            "is version 18",
        ),
        (
            r"clang version 19.1.0\n x86 - x86\n",
            "without the AMDGPU target",
        ),
        ("hello", "tells no version"),
    ] {
        let error = chosen(fake(greeting, "").path()).unwrap_err().to_string();
        assert!(
            error.contains(why) && error.contains("TELEWARP_LLVM"),
            "{error}"
        );
    }
    let prefix = fake(CAPABLE, "");
    fs::remove_file(prefix.path().join("bin/ld.lld")).unwrap();
    assert!(
        chosen(prefix.path())
            .unwrap_err()
            .to_string()
            .contains("no ld.lld")
    );
}

#[test]
fn rocm_is_preferred_to_a_hint() {
    let (llvm, hint, rocm) = (
        fake(CAPABLE, ""),
        fake(CAPABLE, ""),
        TempDir::new().unwrap(),
    );
    std::os::unix::fs::symlink(llvm.path(), rocm.path().join("llvm")).unwrap();
    let variable = |name: &str| (name == "ROCM_PATH").then(|| rocm.path().into());
    let found = find::find(&[hint.path().into()], variable).unwrap();
    assert!(found.clang().starts_with(rocm.path()));
}

#[test]
fn a_kernel_that_crashes_llvm_is_compiled_again_without_matrix_cores() {
    const PTX: &str = ".version 8.0 .target sm_80 .address_size 64
        .entry product() {
            .reg .b32 r; mov.b32 r, 0;
            mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r,r}, {r,r}, {r}, {r,r};
        }";
    let module = telewarp_ptx::Module::read(PTX.to_owned()).unwrap();
    let compile = |script| {
        let (prefix, options) = (fake(CAPABLE, script), crate::Options::new(Target::Gfx942));
        crate::compile(
            &module,
            "product",
            &options,
            &chosen(prefix.path()).unwrap(),
        )
    };
    let (_, object) =
        compile("grep -q mfma kernel.ll && kill -SEGV $$; cp kernel.ll output").unwrap();
    assert!(count(&object, "fma.f32") > 0 && count(&object, "wwm") == 0);
    let hopeless = compile("kill -SEGV $$").unwrap_err();
    assert!(matches!(
        hopeless,
        crate::Error::Toolchain(Error::Crashed { .. })
    ));
}
