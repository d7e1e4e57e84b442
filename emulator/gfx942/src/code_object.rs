//! Loads an HSA code object: an ELF shared object whose note describes its kernels.
//!
//! The segments are copied to host memory and relocated there, so that kernels reach constants and
//! variables relative to their program counter. Nothing in the file is trusted.

use std::collections::HashMap;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, elf};
use serde::Deserialize;

use crate::kernel::{Descriptor, Metadata};
use crate::program::Program;
use crate::{Access, AddressSpace, Kernel, Mapping};

const OS_ABI_AMDHSA: u8 = 64;
const MACHINE_GFX942: u32 = 0x4c;
const METADATA_NOTE: u32 = 32;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;
const PAGE_SIZE: usize = 4096;
const MAX_LOADED_SIZE: u64 = 1 << 30;
const MAX_KERNARG_SIZE: u32 = 1 << 20;
/// LLVM widens a scalar load up to its alignment, which may pass the end of a segment.
const WIDEST_LOAD: u64 = 64;

type Elf<'a> = ElfFile64<'a, Le>;

/// Why an image cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// It is no AMD GPU code object, or a damaged one.
    #[error("invalid code object: {0}")]
    Invalid(String),
    /// It is for another GPU; holds the ELF header's machine number.
    #[error("the code object is for another GPU (machine {0:#x}); build it for gfx942")]
    WrongTarget(u32),
    /// It refers to a symbol that it does not define.
    #[error("the code object refers to the undefined symbol {0:?}; link it with its definition")]
    UndefinedSymbol(String),
}

impl From<object::Error> for LoadError {
    fn from(error: object::Error) -> Self {
        invalid(error)
    }
}

fn invalid(reason: impl ToString) -> LoadError {
    LoadError::Invalid(reason.to_string())
}

/// A variable that a code object exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its address, on the host and on the device.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// What a code object and its kernels share.
pub(crate) struct Image {
    /// Owns the loaded segments, which kernels write through raw pointers.
    _memory: Vec<AtomicU8>,
    /// The host address of the ELF file's address 0.
    pub base: u64,
    mappings: Vec<Mapping>,
    pub segments: AddressSpace,
    pub kernels: Vec<(Metadata, Descriptor)>,
    symbols: HashMap<String, Variable>,
    /// The executable segment's address in the file, and its bytes.
    text: (u64, Vec<u8>),
    program: OnceLock<Program>,
}

impl Image {
    /// The instructions, decoded when a kernel first runs.
    pub fn program(&self) -> &Program {
        self.program
            .get_or_init(|| Program::decode(&self.text.1, self.base + self.text.0))
    }
}

/// A loaded code object. Clones share it; it is unloaded with its last clone or [`Kernel`].
#[derive(Clone)]
pub struct CodeObject(pub(crate) Arc<Image>);

impl CodeObject {
    /// Bytes in the header that [`Self::image_len`] needs.
    pub const HEADER_SIZE: usize = 64;

    /// The length of the image that starts with `header`, for callers that have only a pointer.
    /// Linkers put the section table last, so its end is the file's.
    pub fn image_len(header: &[u8]) -> Result<usize, LoadError> {
        let header = elf::FileHeader64::<Le>::parse(header)?;
        check_header(header)?;
        let table = u64::from(header.e_shnum(Le)) * u64::from(header.e_shentsize(Le));
        match header.e_shoff(Le).saturating_add(table) {
            len @ ..=MAX_LOADED_SIZE => Ok(len as usize),
            _ => Err(invalid("it is larger than 1 GiB")),
        }
    }

    /// Checks, copies and relocates an image.
    pub fn load(image: &[u8]) -> Result<Self, LoadError> {
        let file = Elf::parse(image)?;
        check_header(file.elf_header())?;
        let segments = segments(&file)?;
        let size = segments
            .iter()
            .map(|segment| segment.end())
            .max()
            .unwrap_or(0) as usize;

        let mut memory = vec![0u8; size + PAGE_SIZE];
        let padding = memory.as_ptr().align_offset(PAGE_SIZE);
        let loaded = &mut memory[padding..][..size];
        let base = loaded.as_ptr() as u64;
        for segment in &segments {
            loaded[segment.address as usize..][..segment.bytes.len()]
                .copy_from_slice(segment.bytes);
        }
        relocate(&file, loaded, base)?;

        let symbols = symbols(&file, base, size as u64);
        let kernels = metadata(&file)?.into_iter().map(|kernel| {
            let address = symbols
                .get(&kernel.symbol)
                .map(|symbol| symbol.address - base);
            let descriptor = address
                .and_then(|at| Some(Descriptor::parse(at, loaded[at as usize..].first_chunk()?)))
                .ok_or_else(|| invalid(format!("kernel {:?} has no descriptor", kernel.name)))?;
            check_arguments(&kernel)?;
            Ok((kernel, descriptor))
        });
        let kernels = kernels.collect::<Result<_, LoadError>>()?;
        let text = segments
            .iter()
            .find(|segment| segment.flags & elf::PF_X != 0);
        let mappings: Vec<_> = segments
            .iter()
            .map(|segment| segment.mapping(base))
            .collect();

        let (start, len, capacity) = memory.into_raw_parts();
        start.expose_provenance();
        Ok(Self(Arc::new(Image {
            // SAFETY: the parts are a vector's, and `AtomicU8` has the layout of `u8`.
            _memory: unsafe { Vec::from_raw_parts(start.cast(), len, capacity) },
            base,
            // SAFETY: the segments lie in `_memory`, which is never read or moved from here on.
            segments: unsafe { AddressSpace::new(mappings.iter().copied()) },
            mappings,
            kernels,
            symbols,
            program: OnceLock::new(),
            text: text.map_or_else(Default::default, |text| (text.address, text.bytes.to_vec())),
        })))
    }

    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        self.kernels().find(|kernel| kernel.name() == name)
    }

    /// All its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        (0..self.0.kernels.len()).map(|index| Kernel {
            image: self.0.clone(),
            index,
        })
    }

    /// Each instruction that would be a fault if a wave came to it, by its opcode and encoding.
    pub fn unknown_instructions(&self) -> Vec<String> {
        self.0.program().unknown().cloned().collect()
    }

    /// The exported variable of that name.
    pub fn variable(&self, name: &str) -> Option<Variable> {
        self.0.symbols.get(name).copied()
    }

    /// Its loaded segments. Its own kernels always see them; other kernels see them only if they
    /// are in the [`AddressSpace`].
    pub fn mappings(&self) -> &[Mapping] {
        &self.0.mappings
    }
}

struct Segment<'a> {
    address: u64,
    size: u64,
    bytes: &'a [u8],
    flags: u32,
}

impl Segment<'_> {
    fn end(&self) -> u64 {
        (self.address + self.size).next_multiple_of(WIDEST_LOAD)
    }

    fn mapping(&self, base: u64) -> Mapping {
        let access = if self.flags & elf::PF_W == 0 {
            Access::Read
        } else {
            Access::ReadWrite
        };
        Mapping {
            start: base + self.address,
            len: self.end() - self.address,
            access,
        }
    }
}

fn check_header(header: &elf::FileHeader64<Le>) -> Result<(), LoadError> {
    if header.e_machine(Le) != elf::EM_AMDGPU || header.e_ident.os_abi != OS_ABI_AMDHSA {
        return Err(invalid("it is not an ELF file for amdgcn-amd-amdhsa"));
    }
    if header.e_type(Le) != elf::ET_DYN {
        return Err(invalid(
            "it is not a shared object; link it with `ld.lld -shared`",
        ));
    }
    match header.e_flags(Le) & 0xff {
        MACHINE_GFX942 => Ok(()),
        other => Err(LoadError::WrongTarget(other)),
    }
}

fn segments<'a>(file: &Elf<'a>) -> Result<Vec<Segment<'a>>, LoadError> {
    let loadable = file
        .elf_program_headers()
        .iter()
        .filter(|it| it.p_type(Le) == elf::PT_LOAD);
    let segment = |header: &elf::ProgramHeader64<Le>| {
        let (address, size) = (header.p_vaddr(Le), header.p_memsz(Le));
        let bytes = header
            .data(Le, file.data())
            .ok()
            .filter(|bytes| bytes.len() as u64 <= size);
        let bytes = bytes.ok_or_else(|| invalid("a segment is cut off"))?;
        if address.saturating_add(size) > MAX_LOADED_SIZE {
            return Err(invalid("its segments span more than 1 GiB"));
        }
        Ok(Segment {
            address,
            size,
            bytes,
            flags: header.p_flags(Le),
        })
    };
    loadable.map(segment).collect()
}

fn relocate(file: &Elf<'_>, loaded: &mut [u8], base: u64) -> Result<(), LoadError> {
    use object::{RelocationFlags::Elf as Kind, RelocationTarget::Symbol};
    for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let target = match (
            relocation.flags(),
            relocation.target(),
            file.dynamic_symbol_table(),
        ) {
            (
                Kind {
                    r_type: R_AMDGPU_RELATIVE64,
                },
                ..,
            ) => 0,
            (
                Kind {
                    r_type: R_AMDGPU_ABS64,
                },
                Symbol(index),
                Some(table),
            ) => {
                let symbol = table.symbol_by_index(index)?;
                if symbol.is_undefined() {
                    return Err(LoadError::UndefinedSymbol(symbol.name()?.into()));
                }
                symbol.address()
            }
            (kind, ..) => return Err(invalid(format!("unsupported relocation {kind:?}"))),
        };
        let place = loaded
            .get_mut(offset as usize..)
            .and_then(<[u8]>::first_chunk_mut);
        *place.ok_or_else(|| invalid("a relocation lies outside the segments"))? = base
            .wrapping_add(target)
            .wrapping_add_signed(relocation.addend())
            .to_le_bytes();
    }
    Ok(())
}

/// The exported data symbols that lie within the `size` loaded bytes.
fn symbols(file: &Elf<'_>, base: u64, size: u64) -> HashMap<String, Variable> {
    file.dynamic_symbols()
        .filter(|symbol| symbol.kind() == object::SymbolKind::Data && !symbol.is_undefined())
        .filter(|symbol| symbol.address().saturating_add(symbol.size()) <= size)
        .filter_map(|symbol| {
            let variable = Variable {
                address: base + symbol.address(),
                size: symbol.size(),
            };
            Some((symbol.name().ok()?.to_owned(), variable))
        })
        .collect()
}

fn metadata(file: &Elf<'_>) -> Result<Vec<Metadata>, LoadError> {
    #[derive(Deserialize)]
    struct Note {
        #[serde(rename = "amdhsa.kernels")]
        kernels: Vec<Metadata>,
    }

    let mut kernels = None;
    for header in file.elf_program_headers() {
        let Some(mut notes) = header.notes(Le, file.data())? else {
            continue;
        };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(Le) == METADATA_NOTE {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(32);
                let note = Note::deserialize(&mut reader)
                    .map_err(|error| invalid(format!("its metadata is damaged: {error}")))?;
                kernels.get_or_insert_with(Vec::new).extend(note.kernels);
            }
        }
    }
    kernels.ok_or_else(|| invalid("it has no metadata note"))
}

fn check_arguments(kernel: &Metadata) -> Result<(), LoadError> {
    let ends = kernel
        .arguments
        .iter()
        .map(|it| it.offset.saturating_add(it.size));
    if kernel.kernarg_size > MAX_KERNARG_SIZE || ends.max() > Some(kernel.kernarg_size) {
        return Err(invalid(format!(
            "kernel {:?} has impossible argument sizes",
            kernel.name
        )));
    }
    Ok(())
}
