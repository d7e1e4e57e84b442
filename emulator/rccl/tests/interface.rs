//! Runs the library as programs do: from C in several processes, and through AMD's Python bindings.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::Object;
use tempfile::TempDir;

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Whether the command succeeded, and its standard error.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = (command.output()).unwrap_or_else(|error| panic!("{command:?}: {error}"));
    (
        output.status.success(),
        String::from_utf8_lossy(&output.stderr).into(),
    )
}

fn succeed(command: &mut Command) -> String {
    let (success, log) = outcome(command);
    assert!(success, "{command:?}\n{log}");
    log
}

/// A folder laid out like a ROCm installation.
struct Rocm(TempDir);

impl Rocm {
    fn new() -> Self {
        let rocm = Self(TempDir::new().unwrap());
        fs::create_dir(rocm.path("lib")).unwrap();
        for name in ["libamdhip64.so", "librccl.so"] {
            // Cargo builds both beside the test.
            let built = env::current_exe().unwrap().with_file_name(name);
            symlink(built, rocm.path("lib").join(name)).unwrap();
        }
        rocm
    }

    fn with_program() -> Self {
        let rocm = Self::new();
        let mut cc = Command::new("cc");
        cc.args([
            "-O1",
            "-Wall",
            "-Werror",
            "-D__HIP_PLATFORM_AMD__",
            "-isystem",
        ])
        .args(["../../.tools/hip/include", "tests/programs/ranks.c"].map(in_crate))
        .args(["-Llib", "-lrccl", "-lamdhip64", "-pthread", "-o", "ranks"]);
        succeed(cc.current_dir(rocm.path("")));
        rocm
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
            .env("TELEWARP_EMULATOR_GPUS", "8");
        command
    }

    fn case(&self, name: &str, ranks: usize, nodes: usize) -> Command {
        let mut command = self.command(self.path("ranks"));
        command.args([name, &ranks.to_string(), &nodes.to_string()]);
        command
    }
}

/// Each case, with the numbers of ranks and nodes that it runs on.
macro_rules! cases {
    ($($name:ident: $layouts:expr;)*) => {$(
        #[test]
        fn $name() {
            let rocm = Rocm::with_program();
            for (ranks, nodes) in $layouts {
                succeed(&mut rocm.case(stringify!($name), ranks, nodes));
            }
        }
    )*};
}

cases! {
    collectives: [(1, 1), (2, 1), (2, 2), (3, 2), (8, 2)];
    transfers: [(1, 1), (2, 2), (3, 1)];
    split: [(2, 1), (6, 2)];
    non_blocking: [(3, 2)];
    stream_order: [(3, 2)];
    death: [(2, 1), (2, 2), (5, 2)];
    death_before_first_use: [(2, 1)];
    disagreements: [(2, 1)];
    bad_arguments: [(1, 1)];
    one_thread: [(1, 1)];
    bounded_memory: [(3, 2)];
}

#[test]
fn links_use_shared_memory_within_a_node_and_sockets_between() {
    let rocm = Rocm::with_program();
    for (disabled, expected) in [("0", [2, 2]), ("1", [0, 4])] {
        let mut case = rocm.case("stream_order", 4, 2);
        case.env("NCCL_DEBUG", "INFO")
            .env("NCCL_SOCKET_IFNAME", "=lo");
        let log = succeed(case.env("NCCL_SHM_DISABLE", disabled));
        let links = ["via SHM", "via NET"].map(|way| log.matches(way).count());
        assert_eq!(links, expected, "{log}");
    }
}

#[test]
fn an_absent_interface_is_named() {
    let rocm = Rocm::with_program();
    let (success, log) = outcome(rocm.case("split", 1, 1).env("NCCL_SOCKET_IFNAME", "absent"));
    assert!(!success && log.contains("IFNAME=absent"), "{log}");
}

#[test]
fn an_operand_out_of_reach_is_a_memory_fault() {
    let (success, log) = outcome(&mut Rocm::with_program().case("pageable_operand", 1, 1));
    assert!(!success && log.contains("Memory access fault"), "{log}");
}

#[test]
fn amds_python_bindings_know_every_export_and_get_every_reduction_right() {
    let rocm = Rocm::new();
    let library = fs::read(rocm.path("lib/librccl.so")).unwrap();
    let exports = object::File::parse(&*library).unwrap().exports().unwrap();
    let names = exports.iter().map(|it| str::from_utf8(it.name()).unwrap());
    assert!(names.clone().any(|name| name == "ncclAllReduce"));
    let mut python = rocm.command(in_crate("../../.tools/python/bin/python"));
    succeed(
        python
            .arg(in_crate("tests/programs/bindings.py"))
            .args(names),
    );
}
