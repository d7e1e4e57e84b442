//! Where LLVM may be installed, and whether an installation will do.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use super::{Error, Limits, OLDEST_LLVM, Toolchain, child};

/// Enough to load clang from a slow network file system.
const PROBE_TIME: Duration = Duration::from_secs(60);

/// Searches as [`Toolchain::find`] describes, with the environment given by `variable`.
pub(super) fn find(
    hints: &[PathBuf],
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<Toolchain, Error> {
    let path = |name| {
        variable(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(prefix) = path("TELEWARP_LLVM") {
        return probe(&prefix.join("bin/clang")).map_err(|why| Error::Unusable { prefix, why });
    }
    let rocm = path("ROCM_PATH")
        .into_iter()
        .chain([PathBuf::from("/opt/rocm")]);
    let prefixes = rocm.flat_map(|rocm| [rocm.join("lib/llvm"), rocm.join("llvm")]);
    let preferred = prefixes
        .chain(hints.iter().cloned())
        .map(|prefix| prefix.join("bin/clang"));
    let search_path = variable("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path)
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| newest_first(&folder, "clang-").chain([folder.join("clang")]));
    let debian = newest_first(Path::new("/usr/lib"), "llvm-").map(|llvm| llvm.join("bin/clang"));

    let (mut seen, mut refusals) = (Vec::new(), Vec::new());
    for clang in preferred.chain(on_path).chain(debian) {
        match clang.canonicalize() {
            Ok(real) if !seen.contains(&real) => seen.push(real),
            _ => continue,
        }
        match probe(&clang) {
            Ok(toolchain) => return Ok(toolchain),
            Err(why) => refusals.push(why),
        }
    }
    Err(Error::NotFound { refusals })
}

/// The entries of `folder` that are `stem` and a number.
fn newest_first(folder: &Path, stem: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbered: Vec<(Reverse<u32>, _)> = entries
        .filter_map(|entry| {
            let number = entry
                .file_name()
                .to_str()?
                .strip_prefix(stem)?
                .parse()
                .ok()?;
            Some((Reverse(number), entry.path()))
        })
        .collect();
    numbered.sort();
    numbered.into_iter().map(|(_, path)| path)
}

/// Asks `clang` what it is, or says why it will not do.
fn probe(clang: &Path) -> Result<Toolchain, String> {
    let shown = clang.display();
    let cannot_run = |error| format!("{shown} cannot be run: {error}");
    // Tools run in a folder of their own.
    let clang = std::path::absolute(clang).map_err(cannot_run)?;
    let mut command = Command::new(&clang);
    command.args(["-v", "-print-targets"]);
    let limits = Limits {
        time: PROBE_TIME,
        ..Limits::default()
    };
    let answer = child::run(command, limits).map_err(cannot_run)?;
    let output = answer.map(|answer| answer.output).unwrap_or_default();
    let Some((version, major)) = output.lines().find_map(|line| {
        let (_, numbers) = line.split_once("clang version ")?;
        Some((line.trim(), numbers.split('.').next()?.parse::<u32>().ok()?))
    }) else {
        let said = output.lines().next().unwrap_or_default();
        return Err(format!("{shown} tells no version, only {said:?}"));
    };
    if major < OLDEST_LLVM {
        return Err(format!("{shown} is version {major}"));
    }
    if !output
        .lines()
        .any(|line| line.trim_start().starts_with("amdgcn "))
    {
        return Err(format!("{shown} was built without the AMDGPU target"));
    }
    let real = clang.canonicalize().map_err(cannot_run)?;
    let linkers = [
        real.with_file_name("ld.lld"),
        clang.with_file_name(format!("ld.lld-{major}")),
        clang.with_file_name("ld.lld"),
    ];
    let Some(linker) = linkers.into_iter().find(|linker| linker.is_file()) else {
        return Err(format!("{shown} has no ld.lld beside it"));
    };
    Ok(Toolchain {
        clang,
        linker,
        version: version.to_owned(),
        limits: Limits::default(),
    })
}
