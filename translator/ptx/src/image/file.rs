//! The modules in a file: PTX, fatbins, a cubin, or a program, library, object or archive.

use object::elf::FileHeader64;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, archive};

use super::{Bytes, ImageError, Kind, cubin, fatbin, ptx_in};

/// Where nvcc and clang put fatbins, without and with `-rdc=true`.
const FATBIN_SECTIONS: [&[u8]; 2] = [b".nv_fatbin", b"__nv_relfatbin"];

/// One module of a file, still compressed.
#[derive(Clone, Copy, Debug)]
pub struct Embedded<'a>(Bytes<'a>);

impl Embedded<'_> {
    /// Bytes from the start of the file.
    pub fn offset(&self) -> usize {
        self.0.origin
    }

    /// Decompresses the module's best PTX, as [`ptx`](super::ptx) does.
    pub fn ptx(&self) -> Result<Vec<u8>, ImageError> {
        ptx_in(self.0)
    }
}

/// Every module in `file`, in order: at least one. Only headers are read.
pub fn modules(file: &[u8]) -> Result<Vec<Embedded<'_>>, ImageError> {
    let file = Bytes::new(file);
    let mut found = Vec::new();
    if file.data.starts_with(&archive::MAGIC) {
        let damaged = |error| file.corrupt(0, error);
        for member in ArchiveFile::parse(file.data).map_err(damaged)?.members() {
            let (at, length) = member.map_err(damaged)?.file_range();
            let member = file.part(at as usize, length, "a member of the archive")?;
            if Kind::of(member.data) != Kind::Ptx {
                search(member, &mut found)?;
            }
        }
    } else {
        search(file, &mut found)?;
    }
    if found.is_empty() {
        return Err(ImageError::NoDeviceCode);
    }
    Ok(found)
}

fn search<'a>(file: Bytes<'a>, found: &mut Vec<Embedded<'a>>) -> Result<(), ImageError> {
    match Kind::of(file.data) {
        Kind::Fatbin => split_fatbins(file, found)?,
        Kind::Cubin if file.field(cubin::MACHINE)? != cubin::EM_CUDA => {
            let mut end = 0;
            let mut sections = sections(file, &FATBIN_SECTIONS)?;
            sections.sort_by_key(|section| section.origin);
            for section in sections {
                // Or a small file could name the same fatbins any number of times.
                if section.origin < end {
                    return Err(section.corrupt(0, "two sections overlap"));
                }
                end = section.origin + section.data.len();
                split_fatbins(section, found)?;
            }
        }
        _ => found.push(Embedded(file)),
    }
    Ok(())
}

/// A linker puts the fatbins of its inputs end to end, with zeros between them for alignment.
fn split_fatbins<'a>(mut rest: Bytes<'a>, found: &mut Vec<Embedded<'a>>) -> Result<(), ImageError> {
    let from = |bytes: Bytes<'a>, at: usize| Bytes {
        data: &bytes.data[at..],
        origin: bytes.origin + at,
    };
    while let Some(start) = rest.data.iter().position(|&byte| byte != 0) {
        rest = from(rest, start);
        if Kind::of(rest.data) != Kind::Fatbin {
            return Err(rest.corrupt(0, "a fatbin should start here"));
        }
        let length = fatbin::length(rest)?;
        found.push(Embedded(rest.part(0, length as u64, "the fatbin")?));
        rest = from(rest, length);
    }
    Ok(())
}

/// The contents of the ELF sections whose names start with one of `prefixes`.
pub(super) fn sections<'a>(
    elf: Bytes<'a>,
    prefixes: &[&[u8]],
) -> Result<Vec<Bytes<'a>>, ImageError> {
    let damaged = |at: u64, error| {
        let at = usize::try_from(at).map_or(0, |at| at.min(elf.data.len()));
        elf.corrupt(at, format!("the ELF file is cut off or invalid ({error})"))
    };
    let header = FileHeader64::parse(elf.data).map_err(|error| damaged(0, error))?;
    let in_table = |error| damaged(header.e_shoff(LittleEndian), error);
    let table = header
        .section_headers(LittleEndian, elf.data)
        .map_err(in_table)?;
    if table.is_empty() {
        return Ok(Vec::new());
    }
    let names = header.shstrndx(LittleEndian, elf.data).map_err(in_table)?;
    let names = match table.get(names as usize) {
        Some(section) => section.data(LittleEndian, elf.data).map_err(in_table)?,
        None => return Err(elf.corrupt(0, "the ELF file has no names for its sections")),
    };
    // Names are matched where they lie: looking for the end of each could take quadratic time.
    let wanted = table.iter().filter(|section| {
        let name = names.get(section.sh_name(LittleEndian) as usize..);
        name.is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    });
    wanted
        .filter_map(|section| section.file_range(LittleEndian))
        .map(|(at, length)| elf.part(at as usize, length, "a section"))
        .collect()
}
