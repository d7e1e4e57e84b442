//! `telewarp translate`, run as a user runs it. What it writes is inspected, not executed.

use std::fs;

use std::process::Command;

use telewarp_tests::paths::source;
use tempfile::TempDir;

const GOOD: &str = "\
.version 8.0
.target sm_80
.address_size 64
.visible .entry store_one(.param .u64 out) {
    .reg .b64 %rd;
    ld.param.u64 %rd, [out];
    st.global.u32 [%rd], 1;
    ret;
}
.visible .entry _Z7nothingv() { ret; }
";

/// To follow `GOOD`, which puts it on line 11.
const UNKNOWN: &str = ".visible .entry odd() { frobnicate.b32; ret; }\n";

/// A folder with a file `input`, in which commands run.
struct Desk(TempDir);

impl Desk {
    fn new(input: impl AsRef<[u8]>) -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::write(desk.0.path().join("input"), input).unwrap();
        desk
    }

    /// Standard output, or on failure standard error.
    fn run(&self, program: &str, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(source(program));
        let output = command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output();
        let output = output.unwrap_or_else(|error| panic!("{program}: {error}: run `make build`"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    fn translate(&self, options: &str) -> Result<String, String> {
        self.run(
            "target/dist/bin/telewarp",
            &format!("translate input -o out {options}"),
        )
    }

    fn nvcc(&self, options: &str) {
        self.run(".tools/cuda13/bin/nvcc", options).unwrap();
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    /// Checks the output's GPU, by LLVM's reading, and counts its kernels.
    fn kernels_for(&self, target: &str) -> usize {
        let listing = self
            .run(".tools/llvm/bin/llvm-readelf", "-h --dyn-syms out")
            .unwrap();
        assert_mentions(&listing, &["DYN", target]);
        listing.lines().filter(|line| line.ends_with(".kd")).count()
    }

    #[track_caller]
    fn assert_fails(&self, options: &str, phrases: &[&str]) {
        assert_mentions(&self.translate(options).unwrap_err(), phrases);
        assert_eq!(self.read("out"), None);
    }
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

#[test]
fn all_kernels_go_into_one_code_object() {
    let desk = Desk::new(GOOD);
    let report = desk.translate("").unwrap();
    assert_mentions(
        &report,
        &["store_one: lockstep (", "_Z7nothingv: lockstep ("],
    );
    assert_eq!(desk.kernels_for("gfx942"), 2);
}

#[test]
fn a_kernel_that_fails_is_named_and_spares_the_others() {
    let desk = Desk::new([GOOD, UNKNOWN].concat());
    desk.assert_fails(
        "",
        &["input", "kernel odd", "line 11", "frobnicate", "1 of 3"],
    );
    desk.translate("--kernel store_one --target gfx90a")
        .unwrap();
    assert_eq!(desk.kernels_for("gfx90a"), 1);
}

#[test]
fn a_program_of_several_modules() {
    let shared = "template <int N> __global__ void both(int *p) { *p = N; }\n";
    let desk = Desk::new("");
    for (name, host) in [("a", "int main()"), ("b", "void other()")] {
        let own = format!("__global__ void {name}() {{}}\n{host} {{ both<1><<<1, 1>>>(0); }}");
        fs::write(
            desk.0.path().join(format!("{name}.cu")),
            [shared, &own].concat(),
        )
        .unwrap();
    }
    desk.nvcc("a.cu b.cu -o input");
    assert_eq!(desk.translate("").unwrap().lines().count(), 3);
    assert_eq!(desk.kernels_for("gfx942"), 3);
}

#[test]
fn llvm_ir_of_one_kernel() {
    let desk = Desk::new(GOOD);
    desk.assert_fails("--emit-llvm", &["--kernel", "store_one"]);
    desk.translate("--emit-llvm --kernel store_one").unwrap();
    let ir = String::from_utf8(desk.read("out").unwrap()).unwrap();
    assert_mentions(&ir, &["amdgpu_kernel", "store_one"]);
}

#[test]
fn wrong_arguments_are_explained() {
    let desk = Desk::new(GOOD);
    desk.assert_fails("--kernel nothing", &["closest are:\n  _Z7nothingv"]);
    desk.assert_fails("--kernel stor_one", &["closest are:\n  store_one"]);
    desk.assert_fails("--target gfx803", &["gfx942"]);
    let refusal = desk.run("target/dist/bin/telewarp", "translate input -o ./input");
    assert_mentions(&refusal.unwrap_err(), &["is the input"]);
    assert_eq!(desk.read("input").unwrap(), GOOD.as_bytes());
}

#[test]
fn bad_files_are_explained() {
    Desk::new("").assert_fails("", &["input", "line 1", ".version"]);
    Desk::new(&GOOD[..100]).assert_fails("", &["input", "line 4", "cut off"]);

    let desk = Desk::new("__global__ void k() {}");
    desk.nvcc("-x cu input -fatbin -gencode arch=compute_80,code=sm_80 -o fatbin");
    let fatbin = desk.read("fatbin").unwrap();
    Desk::new(&fatbin).assert_fails("", &["no PTX", "sm_80", "rebuild"]);
    Desk::new(&fatbin[..200]).assert_fails("", &["at byte 0", "cut off"]);
}
