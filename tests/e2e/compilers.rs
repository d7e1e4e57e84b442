//! NVRTC and nvJitLink keep PTX with no flag from the program, however it reaches them.

use std::path::{Path, PathBuf};
use std::process::Command;

use telewarp_tests::Finished;
use telewarp_tests::paths::tool;
use telewarp_tests::program::{cc, named};

use crate::run;

/// One major version's libraries, and one of the names that its nvJitLink is started by.
struct Compilers {
    nvrtc: PathBuf,
    linker: PathBuf,
    create_link: &'static str,
}

fn both_versions() -> [Compilers; 2] {
    let wheels = tool("compilers/nvidia");
    [
        Compilers {
            nvrtc: wheels.join("cuda_nvrtc/lib/libnvrtc.so.12"),
            linker: wheels.join("nvjitlink/lib/libnvJitLink.so.12"),
            create_link: "-DCREATE_LINK=__nvJitLinkCreate_12_9",
        },
        Compilers {
            nvrtc: wheels.join("cu13/lib/libnvrtc.so.13"),
            linker: wheels.join("cu13/lib/libnvJitLink.so.13"),
            create_link: "-DCREATE_LINK=nvJitLinkCreate",
        },
    ]
}

impl Compilers {
    /// Builds `compilers.c`, with a run path that finds these libraries by name.
    fn build(&self, flags: &[&str]) -> PathBuf {
        let folder = |library: &Path| library.with_file_name("").display().to_string();
        let path = format!(
            "-Wl,-rpath={}:{}",
            folder(&self.nvrtc),
            folder(&self.linker)
        );
        cc(
            &named("compilers.c"),
            &[&[self.create_link, &path], flags].concat(),
        )
    }
}

/// Runs the program under `LD_AUDIT` and under `LD_PRELOAD`.
#[track_caller]
fn passes_both_ways(program: &Path, prepare: impl Fn(&mut Command) -> &mut Command) {
    for options in [&[][..], &["--preload"]] {
        let finished = Finished::from(prepare(&mut run(options, program)));
        assert!(finished.success().ends_with("7 passed, 0 failed\n"));
        assert!(
            !finished.stderr.contains("not supported"),
            "{}",
            finished.stderr
        );
    }
}

#[test]
fn loaded_by_path_or_by_name() {
    for compilers in both_versions() {
        let by_name = compilers.linker.file_name().unwrap();
        passes_both_ways(&compilers.build(&[]), |command| {
            command
                .env("NVRTC", &compilers.nvrtc)
                .env("NVJITLINK", by_name)
        });
    }
}

#[test]
fn linked_with_and_without_a_plt() {
    for (compilers, calls) in both_versions().iter().zip(["-fplt", "-fno-plt"]) {
        let [nvrtc, linker] = [&compilers.nvrtc, &compilers.linker].map(|it| it.to_str().unwrap());
        let program = compilers.build(&["-DLINKED", calls, nvrtc, linker]);
        passes_both_ways(&program, |command| command);
    }
}
