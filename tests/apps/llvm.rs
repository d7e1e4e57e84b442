//! Has LLVM parse and verify many modules in one process, with no pass and no output.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use telewarp_tests::paths;
use telewarp_translator::Toolchain;

const FLAGS: [&str; 8] = [
    "-cc1",
    "-triple",
    "amdgcn-amd-amdhsa",
    "-emit-llvm-only",
    "-disable-llvm-passes",
    "-w",
    "-x",
    "ir",
];

const VALID: &str = "define i32 @f() { %a = add i32 1, 1  ret i32 %a }";
/// This parses, and only the verifier sees that `%b` is used before it is defined.
const INVALID: &str = "define i32 @f() { %a = add i32 %b, 1  %b = add i32 1, 1  ret i32 %a }";

/// The LLVM that the set-up brings.
pub struct Llvm {
    pub toolchain: Toolchain,
}

impl Llvm {
    /// Finds it, and makes sure that it tells valid IR from invalid in the middle of a batch.
    pub fn find() -> Result<Self> {
        let toolchain = Toolchain::find(&[paths::tool("llvm")])?;
        println!("{}", toolchain.version());
        let llvm = Self { toolchain };
        let faults = llvm.verify(&[VALID, INVALID, VALID])?;
        ensure!(
            matches!(faults[..], [None, Some(_), None]),
            "this clang does not verify IR as expected: {faults:?}"
        );
        Ok(llvm)
    }

    /// For each module, what is wrong with it. A batch that fails is tried again in halves.
    pub fn verify(&self, modules: &[&str]) -> Result<Vec<Option<String>>> {
        if modules.is_empty() {
            return Ok(Vec::new());
        }
        let folder = tempfile::tempdir()?;
        let mut clang = Command::new(self.toolchain.clang());
        clang.args(FLAGS).current_dir(&folder);
        for (index, text) in modules.iter().enumerate() {
            let name = format!("{index}.ll");
            fs::write(folder.path().join(&name), text)?;
            clang.arg(name);
        }
        let output = clang.output()?;
        if output.status.success() {
            return Ok(vec![None; modules.len()]);
        }
        if modules.len() == 1 {
            let said = String::from_utf8_lossy(&output.stderr);
            let first = said.lines().next().unwrap_or("no message");
            let message = first.split_once("error: ").map_or(first, |(_, it)| it);
            return Ok(vec![Some(message.to_owned())]);
        }
        let (front, back) = modules.split_at(modules.len() / 2);
        Ok([self.verify(front)?, self.verify(back)?].concat())
    }
}
