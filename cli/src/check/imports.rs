//! The functions that a program imports and that Telewarp does not serve.
//!
//! What it looks up while it runs, as a static CUDA runtime does, cannot be seen here.

use std::collections::HashSet;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::Findings;
use crate::install::Install;
use crate::kernels::Input;

/// The section in which `libcuda.so.1` keeps the functions that only refuse.
const REFUSALS: &str = "telewarp_unsupported";

/// NVIDIA's libraries that cannot run translated, by how their functions' names start.
const NOT_REPLACED: [(&str, &str); 5] = [
    ("cublas", "cuBLAS"),
    ("cudnn", "cuDNN"),
    ("cufft", "cuFFT"),
    ("nccl", "NCCL"),
    ("nvml", "NVML"),
];

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The imports of `file` that would fail, by cause. A file that is not ELF has none.
pub fn unserved(file: &[u8], install: &Install) -> Result<Findings> {
    let mut findings = Findings::new();
    let Ok(elf) = Elf::parse(file) else {
        return Ok(findings);
    };
    let driver = Input::open(&install.driver()?)?;
    let refused = refusals(driver.bytes()).context("the installed libcuda.so.1 is damaged")?;
    let imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
    for name in imports.filter_map(|symbol| symbol.name().ok()) {
        let cause = match NOT_REPLACED
            .iter()
            .find(|(start, _)| name.starts_with(start))
        {
            Some((_, library)) => format!("Telewarp does not replace {library}"),
            None if refused.contains(name) => "the driver does not implement it".to_owned(),
            None => continue,
        };
        findings.entry(cause).or_default().push(name.to_owned());
    }
    findings.values_mut().for_each(|names| names.sort());
    Ok(findings)
}

fn refusals(driver: &[u8]) -> Option<HashSet<&str>> {
    let elf = Elf::parse(driver).ok()?;
    let section = elf.section_by_name(REFUSALS)?.index();
    let symbols = (elf.dynamic_symbols()).filter(|symbol| symbol.section_index() == Some(section));
    symbols.map(|symbol| symbol.name().ok()).collect()
}
