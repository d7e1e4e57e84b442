//! What the first launch of one kernel costs as its module grows to the size of PyTorch's largest.
//! The baseline is a module that has only that kernel.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use telewarp_tests::paths::tool;
use telewarp_tests::program::{cc, named};
use telewarp_tests::{Finished, Running, descendants, is_alive, telewarp};
use tempfile::TempDir;

/// With 1,278 kernels, this makes 33 MB.
const STEPS_PER_KERNEL: usize = 127;

fn main() {
    println!("From cuModuleLoadData to the first kernel's result, on the emulator; medians of 3.");
    println!("Memory is the peak, in a cold run, of all processes together, LLVM's included.");
    println!(
        "{:>8}{:>9}{:>8}{:>9}{:>10}{:>11}",
        "kernels", "PTX, MB", "image", "cold, s", "cached, s", "memory, MB"
    );
    for kernels in [1, 128, 640, 1278] {
        let folder = TempDir::new().unwrap();
        let (ptx, fatbin) = (
            folder.path().join("module.ptx"),
            folder.path().join("module.fatbin"),
        );
        let text = module(kernels);
        std::fs::write(&ptx, &text).unwrap();
        let mut pack = Command::new(tool("cuda13/bin/fatbinary"));
        pack.arg(format!("--create={}", fatbin.display()));
        pack.arg(format!("--image3=kind=ptx,sm=80,file={}", ptx.display()));
        Finished::from(&mut pack).success();

        for (kind, image) in [("text", &ptx), ("fatbin", &fatbin)] {
            let caches: [_; 4] = std::array::from_fn(|_| TempDir::new().unwrap());
            let start = |cache: &TempDir| launch(image, kernels / 2, cache.path());
            let median = || {
                let seconds = |cache| start(cache).finish().success().trim().parse().unwrap();
                let mut times: Vec<f64> = caches[..3].iter().map(seconds).collect();
                times.sort_by(f64::total_cmp);
                times[1]
            };
            let (cold, cached, memory) = (median(), median(), peak_megabytes(start(&caches[3])));
            let size = text.len() as f64 / 1e6;
            println!("{kernels:>8}{size:>9.2}{kind:>8}{cold:>9.3}{cached:>10.3}{memory:>11}");
        }
    }
}

fn launch(image: &Path, kernel: usize, cache: &Path) -> Running {
    let mut command = telewarp();
    command
        .args(["run", "--"])
        .arg(cc(&named("first_launch.c"), &[]));
    command.arg(image).arg(format!("kernel{kernel}"));
    Running::start(command.env("TELEWARP_CACHE", cache))
}

/// Samples the resident memory of a run and of everything under it, until it ends.
fn peak_megabytes(run: Running) -> u64 {
    let resident = |pid: u32| -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))?;
        line.trim().strip_suffix(" kB")?.parse().ok()
    };
    let mut peak = 0;
    while is_alive(run.pid()) {
        let below = descendants(run.pid()).into_iter().map(|(pid, _)| pid);
        peak = peak.max(below.chain([run.pid()]).filter_map(resident).sum());
        std::thread::sleep(Duration::from_millis(2));
    }
    run.finish().success();
    peak * 1024 / 1_000_000
}

/// Kernels of about 700 instructions, with loads, arithmetic and branches, that each store 42.
fn module(kernels: usize) -> String {
    let mut text = String::from(".version 8.8\n.target sm_80\n.address_size 64\n");
    for kernel in 0..kernels {
        write!(
            text,
            ".visible .entry kernel{kernel}(.param .u64 data, .param .u32 count)\n{{\n\
             \t.reg .pred %p1;\n\t.reg .b32 %r<3>;\n\t.reg .f32 %f<4>;\n\t.reg .b64 %rd<3>;\n\
             \tld.param.u64 %rd1, [data];\n\tcvta.to.global.u64 %rd2, %rd1;\n\
             \tld.param.u32 %r1, [count];\n\tmov.f32 %f3, 0f00000000;\n"
        )
        .unwrap();
        for step in 0..STEPS_PER_KERNEL {
            let (offset, limit) = (8 * (1 + step + kernel), 1 + step % 7);
            write!(
                text,
                "\tld.global.v2.f32 \t{{%f1, %f2}}, [%rd2+{offset}];\n\tfma.rn.f32 \t%f3, %f1, %f2, %f3;\n\
                 \tsetp.lt.s32 \t%p1, %r1, {limit};\n\t@%p1 bra \t$L__BB{kernel}_{step};\n\
                 \tadd.f32 \t%f3, %f3, %f1;\n\tmad.lo.s32 \t%r1, %r1, %r1, {kernel};\n\
                 $L__BB{kernel}_{step}:\n"
            )
            .unwrap();
        }
        text += "\tcvt.rzi.s32.f32 %r2, %f3;\n\tadd.s32 %r2, %r2, 42;\n\tst.global.u32 [%rd2], %r2;\n\tret;\n}\n";
    }
    text
}
