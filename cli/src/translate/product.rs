//! What `translate` makes of each kernel, and of them all.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use telewarp_ptx::Module;
use telewarp_translator::cache::Cache;
use telewarp_translator::{Info, Options, Toolchain, compile, lower};

pub enum Product {
    /// One code object with every kernel, in this file.
    CodeObject(Toolchain, PathBuf),
    /// One kernel's LLVM IR, in this file.
    LlvmIr(PathBuf),
    /// An entry for each kernel in a node's cache.
    Cached(Toolchain, Cache),
}

impl Product {
    /// Translates a kernel. Returns what the translator says of it, and its part of the output.
    pub fn add(&self, module: &Module, name: &str, options: &Options) -> Result<(Info, Vec<u8>)> {
        Ok(match self {
            Self::CodeObject(toolchain, _) => compile(module, name, options, toolchain)?,
            Self::LlvmIr(_) => {
                let lowered = lower(module, name, options)?;
                (lowered.info, lowered.llvm_ir.into_bytes())
            }
            Self::Cached(toolchain, cache) => {
                let ptx = module.text().as_bytes();
                let (translation, _) = cache.get_or_translate(ptx, name, options, toolchain)?;
                (translation.info, Vec::new())
            }
        })
    }

    /// Writes the output, if there is one.
    pub fn finish(&self, parts: &[Vec<u8>]) -> Result<()> {
        match self {
            Self::CodeObject(toolchain, path) => write(path, toolchain.link(parts)?),
            Self::LlvmIr(path) => write(path, parts.concat()),
            Self::Cached(..) => Ok(()),
        }
    }
}

fn write(path: &Path, contents: Vec<u8>) -> Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
