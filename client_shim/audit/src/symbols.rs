//! Under `LD_AUDIT`: points a compiler's dynamic symbols at their stand-ins as it is loaded.
//!
//! Nothing has been bound to it by then, so this covers `dlsym` and every kind of relocation. The
//! loader's own hook, `la_symbind`, misses calls that bypass the PLT, as Rust's do, and before glibc
//! 2.35 it misses `BIND_NOW` too and slows every call between libraries.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint};
use std::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};

use crate::compilers;

const DT_NULL: i64 = 0;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_HASH: i64 = 4;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const UNDEFINED_SECTION: u16 = 0;
const PAGE: usize = 4096;
/// What `la_objopen` returns to hear of no bindings.
const NO_BINDINGS: c_uint = 0;

/// The public start of the loader's `struct link_map`.
#[repr(C)]
pub struct Library {
    base: usize,
    path: *const c_char,
    dynamic: *const Dynamic,
}

/// `Elf64_Dyn`.
#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// Hears that a library has been mapped.
///
/// # Safety
/// Only the dynamic loader calls this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(library: &Library, _space: c_long, _: *mut usize) -> c_uint {
    // SAFETY: the library is mapped, and the loader holds its lock.
    unsafe { library.wrap_functions() };
    NO_BINDINGS
}

impl Library {
    /// Gives a stand-in to each function that takes a compiler's options.
    unsafe fn wrap_functions(&self) -> Option<()> {
        // SAFETY: these are the tables that the loader itself reads, within their own counts.
        unsafe {
            if self.path.is_null() || !compilers::is_library(CStr::from_ptr(self.path).to_bytes()) {
                return None;
            }
            let symbols = self.table(DT_SYMTAB)? as *mut Elf64_Sym;
            let names = self.table(DT_STRTAB)? as *const c_char;
            for index in 0..self.symbol_count()? {
                let symbol = symbols.add(index).read();
                let name = CStr::from_ptr(names.add(symbol.st_name as usize)).to_bytes();
                if symbol.st_shndx != UNDEFINED_SECTION && compilers::takes_options(name) {
                    let address = self.base.wrapping_add(symbol.st_value as usize);
                    self.point(symbols.add(index), compilers::stand_in(address));
                }
            }
        }
        Some(())
    }

    /// The address of the table that the dynamic section lists under `tag`.
    unsafe fn table(&self, tag: i64) -> Option<usize> {
        // SAFETY: the section ends with `DT_NULL`.
        let entries = (0..).map(|index| unsafe { &*self.dynamic.add(index) });
        let mut entries = entries.take_while(|entry| entry.tag != DT_NULL);
        let value = entries.find(|entry| entry.tag == tag)?.value;
        // The loader has added the base already, unless the section is read-only.
        Some(if value < self.base {
            self.base.wrapping_add(value)
        } else {
            value
        })
    }

    /// Only the hash tables tell how many symbols there are.
    unsafe fn symbol_count(&self) -> Option<usize> {
        // SAFETY: the two layouts of the ELF specification and of GNU's extension.
        unsafe {
            if let Some(table) = self.table(DT_HASH) {
                let [_buckets, chains] = *(table as *const [u32; 2]);
                return Some(chains as usize);
            }
            let header = self.table(DT_GNU_HASH)? as *const [u32; 4];
            let [buckets, first_hashed, filter_words, _shift] = (*header).map(|it| it as usize);
            let starts = header.add(1).cast::<u64>().add(filter_words).cast::<u32>();
            let mut last = *slice::from_raw_parts(starts, buckets).iter().max()? as usize;
            // The low bit of a symbol's hash marks the end of its bucket.
            while *starts.add(buckets + last.checked_sub(first_hashed)?) & 1 == 0 {
                last += 1;
            }
            Some(last + 1)
        }
    }

    /// Makes `symbol` stand for `address`, and leaves its page protected as it was.
    unsafe fn point(&self, symbol: *mut Elf64_Sym, address: usize) -> Option<()> {
        // SAFETY: `symbol` is this library's, which is mapped privately and not yet in use.
        unsafe {
            let value = &raw mut (*symbol).st_value;
            let protection = self.protection(value as usize)?;
            let page = value.map_addr(|address| address & !(PAGE - 1)).cast();
            if libc::mprotect(page, PAGE, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return None;
            }
            value.write(address.wrapping_sub(self.base) as u64);
            libc::mprotect(page, PAGE, protection);
        }
        Some(())
    }

    /// How the segment that holds `address` is mapped.
    unsafe fn protection(&self, address: usize) -> Option<c_int> {
        // SAFETY: a shared library's first segment starts with its headers, at its base.
        let segments = unsafe {
            let header = (self.base as *const Elf64_Ehdr).as_ref()?;
            let first = self.base.wrapping_add(header.e_phoff as usize) as *const Elf64_Phdr;
            slice::from_raw_parts(first, header.e_phnum.into())
        };
        let offset = address.wrapping_sub(self.base) as u64;
        let mut loaded = segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
        let flags = loaded
            .find(|it| offset.wrapping_sub(it.p_vaddr) < it.p_memsz)?
            .p_flags;
        let rights = [
            (libc::PF_R, libc::PROT_READ),
            (libc::PF_W, libc::PROT_WRITE),
            (libc::PF_X, libc::PROT_EXEC),
        ];
        let given = rights.iter().filter(|(flag, _)| flags & flag != 0);
        Some(given.fold(libc::PROT_NONE, |all, (_, right)| all | right))
    }
}
