//! Holds the library against things from AMD: C programs compiled with HIP's headers, the Python
//! bindings, and the real library's symbols and error texts.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use object::Object;
use tempfile::TempDir;

const REAL_HIP: &str = "rocm6/lib/libamdhip64.so";

fn tool(path: &str) -> PathBuf {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools");
    tools.join(path)
}

fn source(name: &str) -> PathBuf {
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    programs.join(name)
}

/// Cargo builds the library beside the test.
fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libamdhip64.so")
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

fn succeed(command: &mut Command) -> Output {
    let output = (command.output()).unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (status, text) = (output.status, stderr(&output));
    assert!(status.success(), "{command:?}: {status}\n{text}");
    output
}

/// A folder laid out like a ROCm installation, with the test kernels in it.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(TempDir::new().unwrap());
        fs::create_dir(bench.path("lib")).unwrap();
        symlink(library(), bench.path("lib/libamdhip64.so")).unwrap();
        succeed(
            Command::new(tool("llvm/bin/clang"))
                .args(["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib"])
                .args(["-O2", "-o"])
                .args([bench.path("kernels.hsaco"), source("kernels.cl")]),
        );
        bench
    }

    fn with_program(name: &str) -> Self {
        let bench = Self::new();
        succeed(
            Command::new("cc")
                .args(["-Wall", "-Werror", "-D__HIP_PLATFORM_AMD__", "-isystem"])
                .args([tool("hip/include"), source(name), library()])
                .args(["-pthread", "-ldl", "-o"])
                .arg(bench.path("program")),
        );
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("LD_LIBRARY_PATH", self.path("lib"))
            .env("ROCM_PATH", self.0.path())
            .env("REAL_HIP", tool(REAL_HIP))
            .env("TELEWARP_EMULATOR_GPUS", "2")
            .env("TELEWARP_EMULATOR_MEMORY", "1GiB")
            .env("TELEWARP_EMULATOR_COMPUTE_UNITS", "6");
        command
    }

    fn program(&self) -> Command {
        self.command(self.path("program"))
    }
}

macro_rules! programs {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            succeed(&mut Bench::with_program(concat!(stringify!($name), ".c")).program());
        }
    )*};
}

programs!(device, memory, virtual_memory, streams, launches);

#[test]
fn faults_abort_with_rocms_words() {
    const ABSENT: &str = "Reason: Page not present or supervisor privilege.";
    let bench = Bench::with_program("faults.c");
    for (case, expected) in [
        ("null_pointer", "Memory access fault by GPU node-1 (Agent"),
        ("past_the_end", ABSENT),
        ("pageable_memory", ABSENT),
        ("freed_memory", ABSENT),
        ("peer_without_access", "Memory access fault by GPU node-2"),
        ("mapping_without_access", ABSENT),
        ("read_only_mapping", "Write access to a read-only page."),
        ("fill_into_a_hole", ABSENT),
        ("copy_from_a_hole", "reserved but not mapped"),
        ("trap", "aborting with error : HSA_STATUS_ERROR_EXCEPTION"),
        ("no_instruction", "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"),
        ("no_instruction", "ffffffff"),
        ("too_much_lds", "HSA_STATUS_ERROR_INVALID_ALLOCATION"),
    ] {
        let output = bench.program().arg(case).output().unwrap();
        let text = stderr(&output);
        assert_eq!(
            output.status.signal(),
            Some(libc::SIGABRT),
            "{case}: {text}"
        );
        assert!(text.contains(expected), "{case}: {text}");
    }
}

#[test]
fn a_bad_setting_is_named_once_and_stops_hip() {
    let bench = Bench::with_program("faults.c");
    for (name, value) in [
        ("TELEWARP_EMULATOR_GPUS", "17"),
        ("TELEWARP_EMULATOR_MEMORY", "a\nlot"),
        ("TELEWARP_EMULATOR_COMPUTE_UNITS", "0"),
        ("TELEWARP_EMULATOR_STRICT_BARRIERS", "perhaps"),
        ("TELEWARP_EMULATOR_LOG", "no/such/folder"),
    ] {
        let text = stderr(&succeed(
            bench.program().arg("bad_setting").env(name, value),
        ));
        assert!(text.contains(name) && text.lines().count() == 1, "{text}");
    }
    let mut hidden = bench.program();
    succeed(hidden.arg("no_device").env("ROCR_VISIBLE_DEVICES", ""));
}

#[test]
fn the_log_gains_a_line_for_each_dispatch() {
    let bench = Bench::with_program("launches.c");
    for _ in 0..2 {
        let mut program = bench.program();
        program.env("TELEWARP_EMULATOR_LOG", "log");
        succeed(program.arg("a_masked_stream_runs_on_its_units"));
    }
    let log = fs::read_to_string(bench.path("log")).unwrap();
    assert_eq!(log.lines().count(), 2);
    let entry: serde_json::Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!(entry["kernel"], "affine");
    assert_eq!(entry["compute_unit_mask"], "0x6");
    // The kernel has no branch, so each of its waves runs the same instructions.
    let (instructions, waves) = (entry["wave_instructions"].as_u64().unwrap(), 64 * 4);
    assert!(
        instructions > 0 && instructions.is_multiple_of(waves),
        "{entry}"
    );
}

#[test]
fn amds_python_bindings_launch_a_kernel() {
    let bench = Bench::new();
    let mut python = bench.command(tool("python/bin/python"));
    let output = succeed(python.arg(source("bindings.py")));
    assert_eq!(output.stdout, b"AMD Instinct MI300X (emulated)\n");
}

#[test]
fn every_export_but_the_libraries_hook_is_one_of_the_real_librarys() {
    let exports = |path: PathBuf| -> BTreeSet<String> {
        let bytes = fs::read(path).unwrap();
        let exports = object::File::parse(&*bytes).unwrap().exports().unwrap();
        let names = exports.iter().map(|export| export.name());
        names
            .map(|name| String::from_utf8_lossy(name).into())
            .collect()
    };
    let (ours, real) = (exports(library()), exports(tool(REAL_HIP)));
    assert!(ours.contains("hipModuleLaunchKernel"));
    assert_eq!(Vec::from_iter(&ours - &real), ["telewarpEmulatorSubmit"]);
}
