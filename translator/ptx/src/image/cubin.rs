//! Cubins: ELF files of NVIDIA machine code. One built with `-lineinfo` or `-G` keeps its PTX for
//! the debugger, with a NUL for each line's end.

use object::elf::{SHT_NOBITS, SHT_PROGBITS};

use super::file::sections;
use super::{Bytes, Extent, Field, ImageError};
use crate::{Target, limits};

const HEADER_BYTES: usize = 64;
const ABI_VERSION: Field = Field(8, 1);
pub(super) const MACHINE: Field = Field(18, 2);
const SEGMENTS_OFFSET: Field = Field(32, 8);
const SECTIONS_OFFSET: Field = Field(40, 8);
const SEGMENT_HEADER_SIZE: Field = Field(54, 2);
const SEGMENT_COUNT: Field = Field(56, 2);
const SECTION_COUNT: Field = Field(60, 2);

/// The byte of `e_flags` that names the architecture, before and since ABI version 8.
const OLD_ARCHITECTURE: Field = Field(48, 1);
const ARCHITECTURE: Field = Field(49, 1);
const ARCHITECTURE_MOVED: u64 = 8;

const SECTION_HEADER_BYTES: u64 = 64;
const SECTION_TYPE: Field = Field(4, 4);
const SECTION_OFFSET: Field = Field(24, 8);
const SECTION_SIZE: Field = Field(32, 8);

pub(super) const EM_CUDA: u64 = 190;

/// A cubin linked from several parts has one for each, with a number after this name.
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";

/// ELF states no length: the file ends with the last of its two tables and its sections.
pub(super) fn extent(known: Bytes) -> Result<Extent, ImageError> {
    if known.data.len() < HEADER_BYTES {
        return Ok(Extent::Need(HEADER_BYTES));
    }
    if known.field(MACHINE)? != EM_CUDA {
        return Err(known.corrupt(MACHINE.0, "this ELF file is not for an NVIDIA GPU"));
    }
    let table = known.field(SECTIONS_OFFSET)?;
    let mut count = known.field(SECTION_COUNT)?;
    if count == 0 && table != 0 {
        // A count too large for the file's header is the size of section 0.
        count = match known.part(table as usize, SECTION_HEADER_BYTES, "a section's header") {
            Ok(first) => first.field(SECTION_SIZE)?,
            Err(_) => 1,
        };
    }
    let table_end = known.end_of(table, count, SECTION_HEADER_BYTES)?;
    if known.data.len() < table_end {
        return Ok(Extent::Need(table_end));
    }
    let segments_end = known.end_of(
        known.field(SEGMENTS_OFFSET)?,
        known.field(SEGMENT_COUNT)?,
        known.field(SEGMENT_HEADER_SIZE)?,
    )?;
    let mut end = table_end.max(segments_end).max(HEADER_BYTES);
    for at in (table as usize..table_end).step_by(SECTION_HEADER_BYTES as usize) {
        let section = known.part(at, SECTION_HEADER_BYTES, "a section's header")?;
        // Only the standard types that are sure to take room in the file: some of NVIDIA's do not.
        if (SHT_PROGBITS..SHT_NOBITS).contains(&(section.field(SECTION_TYPE)? as u32)) {
            let (offset, size) = (section.field(SECTION_OFFSET)?, section.field(SECTION_SIZE)?);
            end = end.max(section.end_of(offset, 1, size)?);
        }
    }
    Ok(Extent::Exact(end))
}

pub(super) fn units(image: Bytes) -> Result<Vec<Vec<u8>>, ImageError> {
    let (mut units, mut bytes) = (Vec::<Vec<u8>>::new(), 0);
    for section in sections(image, &[PTX_SECTION])? {
        bytes = section.limited((bytes + section.data.len()) as u64, limits::MODULE_BYTES)?;
        // A linker puts sections of one name end to end, so a section can hold several units.
        let mut has_version = true;
        for (number, line) in section.data.split(|&byte| byte == 0).enumerate() {
            let is_version = line.trim_ascii_start().starts_with(b".version");
            if number == 0 || is_version && has_version {
                units.push(Vec::new());
                has_version = false;
            }
            has_version |= is_version;
            if let Some(unit) = units.last_mut() {
                unit.extend_from_slice(line);
                unit.push(b'\n');
            }
        }
    }
    units.retain(|unit| !unit.trim_ascii().is_empty());
    if !units.is_empty() {
        return Ok(units);
    }
    let moved = image.field(ABI_VERSION)? >= ARCHITECTURE_MOVED;
    let sm = image.field(if moved {
        ARCHITECTURE
    } else {
        OLD_ARCHITECTURE
    })? as u32;
    Err(ImageError::NoPtx {
        architectures: vec![Target { sm, suffix: None }],
        is_empty: sections(image, &[b".text."])?.is_empty(),
    })
}
