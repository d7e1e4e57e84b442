//! Makes the shared objects that stand in for NVIDIA's libraries other than the driver.
//!
//! `telewarp-facades FOLDER DESCRIPTION…` writes them beside the `libcuda.so.1` in `FOLDER`. Each is
//! a facade: it has the library's soname, symbols and symbol versions, and no logic. A symbol jumps
//! to the function of its name inside the driver, so that all libraries share one session, or else
//! refuses. Which does which is asked of the driver itself, so there is no second list to keep.

mod description;

use std::ffi::{CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use self::description::{Description, File};

const DRIVER: &str = "libcuda.so.1";

/// The start of the driver's table for facades; `facade.c` has it whole.
#[repr(C)]
struct Table {
    bytes: usize,
    find: unsafe extern "C" fn(*const c_char) -> *const c_void,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [folder, descriptions @ ..] = &arguments[..] else {
        bail!("usage: telewarp-facades FOLDER DESCRIPTION…");
    };
    let folder = folder.canonicalize();
    let folder = folder.context("cannot find the folder of the driver")?;
    let table = table_of(&folder.join(DRIVER)).context("cannot use the driver")?;
    for path in descriptions {
        let make = || {
            make(
                &folder,
                &Description::parse(&fs::read_to_string(path)?)?,
                table,
            )
        };
        make().with_context(|| format!("cannot make the library of {}", path.display()))?;
    }
    Ok(())
}

fn table_of(driver: &Path) -> Result<&'static Table> {
    type Get = unsafe extern "C" fn(*mut *const Table, *const [u8; 16]) -> u32;
    let mut table = ptr::null();
    // SAFETY: the driver runs nothing as it loads, this is the function's signature, and the table
    // lasts because the driver is never unloaded.
    unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new(driver)?));
        driver.get::<Get>(b"cuGetExportTable")?(&mut table, b"telewarp facades");
        table.as_ref().context("it is not Telewarp's")
    }
}

fn make(folder: &Path, library: &Description, table: &Table) -> Result<()> {
    let mut lines = String::new();
    for &name in &library.symbols {
        // SAFETY: it takes a C string, and keeps no reference to that.
        let is_held = unsafe { !(table.find)(CString::new(name)?.as_ptr()).is_null() };
        lines += &format!("{}({name})\n", if is_held { "FORWARD" } else { "REFUSE" });
    }
    // In the same file system, so that a running program's library is replaced and not overwritten.
    let work = TempDir::new_in(folder)?;
    fs::write(work.path().join("symbols.h"), lines)?;
    fs::write(work.path().join("facade.c"), include_str!("facade.c"))?;
    for file in &library.files {
        compile(work.path(), &folder.join(DRIVER), library, file)?;
        for link in &file.links {
            std::os::unix::fs::symlink(file.soname, work.path().join(link))?;
        }
        for name in [&file.soname].into_iter().chain(&file.links) {
            fs::rename(work.path().join(name), folder.join(name))?;
        }
    }
    Ok(())
}

fn compile(work: &Path, driver: &Path, library: &Description, file: &File) -> Result<()> {
    let names: String = library
        .symbols
        .iter()
        .map(|name| format!("{name};"))
        .collect();
    let version = file.version.unwrap_or_default();
    let script = format!("{version} {{ global: {names} local: *; }};\n");
    fs::write(work.join("versions"), script)?;

    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.current_dir(work);
    command.args([
        "-O2",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "facade.c",
        "-o",
        file.soname,
    ]);
    command
        .arg(format!("-DREFUSAL={}", library.refusal))
        .arg(driver);
    command.arg(format!("-Wl,-soname,{}", file.soname));
    command.arg("-Wl,--version-script=versions,-rpath,$ORIGIN,-z,defs,-z,noexecstack");
    let status = command.status().context("cannot start the C compiler")?;
    ensure!(status.success(), "the C compiler failed on {}", file.soname);
    Ok(())
}
