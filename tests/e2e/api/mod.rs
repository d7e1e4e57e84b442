//! The driver API as a whole: what is exported, what is implemented, and that tests call all that.

mod page;

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_void};
use std::fs;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use telewarp_tests::Finished;
use telewarp_tests::paths::{installed, tool};
use telewarp_tests::program::{self, cc};

use crate::run;

type Names = BTreeSet<String>;

/// The driver's symbols.
struct Exports {
    working: Names,
    stubs: Names,
}

impl Exports {
    fn read() -> Self {
        let file = fs::read(installed("lib/libcuda.so.1")).unwrap();
        let elf = ElfFile64::<LittleEndian>::parse(&*file).unwrap();
        let refusals = elf.section_by_name("telewarp_unsupported").unwrap().index();
        let names = |stubs: bool| {
            let defined = elf.dynamic_symbols().filter(ObjectSymbol::is_definition);
            let chosen = defined.filter(|it| (it.section_index() == Some(refusals)) == stubs);
            let names = chosen.map(|symbol| symbol.name().unwrap());
            names
                .filter(|it| is_driver_name(it))
                .map(Into::into)
                .collect()
        };
        Self {
            working: names(false),
            stubs: names(true),
        }
    }

    /// The functions of which some form works.
    fn implemented(&self) -> Names {
        self.working.iter().map(|it| function(it).into()).collect()
    }

    /// The functions of which none does.
    fn refused(&self) -> Names {
        let stubbed: Names = self.stubs.iter().map(|it| function(it).into()).collect();
        &stubbed - &self.implemented()
    }
}

fn is_driver_name(name: &str) -> bool {
    (name.strip_prefix("cu")).is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// A symbol without its version and its mark for per-thread streams.
fn function(symbol: &str) -> &str {
    symbol.split('_').next().unwrap()
}

/// The driver's headers of both toolkits, one after another.
fn headers() -> String {
    let folders = ["cuda12/targets/x86_64-linux/include", "cuda13/include"];
    let files = "cuda cudaTypedefs cudaProfilerTypedefs cudaGL cudaEGL cudaVDPAU".split(' ');
    let paths = files.flat_map(|file| folders.map(|folder| tool(&format!("{folder}/{file}.h"))));
    paths
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

/// The identifiers that follow `marker`.
fn after<'a>(text: &'a str, marker: &'a str) -> impl Iterator<Item = &'a str> {
    let ends = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let words = text.split(marker).skip(1);
    let words = words.filter_map(move |rest| rest.trim_start().split(ends).next());
    words.filter(|word| is_driver_name(word))
}

#[test]
fn every_symbol_of_cuda_12_and_13_is_exported() {
    let (headers, exports) = (headers(), Exports::read());
    let mut wanted: Names = after(&headers, "CUresult CUDAAPI")
        .map(Into::into)
        .collect();
    let renamings = headers
        .lines()
        .filter(|it| it.trim().starts_with("#define cu"));
    for line in renamings {
        let suffixes = [("PTSZ(", "_ptsz"), ("PTDS(", "_ptds")];
        for (marker, suffix) in suffixes {
            wanted.extend(after(line, marker).flat_map(|it| [it.into(), format!("{it}{suffix}")]));
        }
        wanted.extend(after(line, " ").skip(1).map(Into::into));
    }
    // The header defines this one itself.
    wanted.remove("cuGetProcAddress_v2_ptsz");
    assert!(wanted.len() > 700, "{}", wanted.len());
    let missing = &(&wanted - &exports.working) - &exports.stubs;
    assert!(missing.is_empty(), "not exported: {missing:?}");
}

#[test]
fn every_version_of_an_implemented_function_is_found() {
    /// Older versions have 32-bit addresses.
    const FIRST_WITH_64_BITS: i32 = 3020;
    type Find = unsafe extern "C" fn(*const c_char, &mut *mut c_void, i32, u64) -> u32;

    let (headers, exports) = (headers(), Exports::read());
    let path = installed("lib/libcuda.so.1").into_os_string();
    let path = CString::new(path.into_encoded_bytes()).unwrap();
    // SAFETY: nothing runs when the driver is loaded.
    let driver = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!driver.is_null());
    let address = |symbol: &str| {
        let symbol = CString::new(symbol).unwrap();
        // SAFETY: the library is open, and the name ends in NUL.
        unsafe { libc::dlsym(driver, symbol.as_ptr()) }
    };
    // SAFETY: this is the function's first signature, which needs no `cuInit`.
    let find = unsafe { std::mem::transmute::<*mut c_void, Find>(address("cuGetProcAddress")) };

    let implemented = exports.implemented();
    let is_wanted = |it: &&str| it.contains("_v") && implemented.contains(function(it));
    let mut missing = Names::new();
    for typedef in after(&headers, "*PFN_").filter(is_wanted) {
        let mut parts = typedef.split('_');
        let name = parts.next().unwrap();
        let version: i32 = parts.next().unwrap()[1..].parse().unwrap();
        let per_thread = parts.next().is_some();
        let (text, mut found) = (CString::new(name).unwrap(), std::ptr::null_mut());
        let version = version.max(FIRST_WITH_64_BITS);
        // SAFETY: the name ends in NUL.
        unsafe {
            find(
                text.as_ptr(),
                &mut found,
                version,
                1 << u8::from(per_thread),
            )
        };
        let is_form = |it: &&String| function(it) == name && it.contains("_pt") == per_thread;
        if !(exports.working.iter().filter(is_form)).any(|symbol| address(symbol) == found) {
            missing.insert(typedef.into());
        }
    }
    assert!(missing.is_empty(), "not found: {missing:?}");
}

/// With lazy binding, the loader looks a function up at its first call, and can log that.
#[test]
fn the_driver_programs_pass_and_call_every_implemented_function() {
    let mut called = Names::new();
    for file in program::matching("driver", ".c") {
        let (program, logs) = (cc(&file, &["-Wl,-z,lazy"]), tempfile::tempdir().unwrap());
        let output = format!("LD_DEBUG_OUTPUT={}/log", logs.path().display());
        let mut command = run(&["--gpus", "2"], "env");
        let finished = Finished::from(command.args(["LD_DEBUG=bindings", &output]).arg(&program));
        assert!(finished.success().ends_with(" 0 failed\n"), "{finished:?}");
        for log in fs::read_dir(&logs).unwrap() {
            let log = fs::read_to_string(log.unwrap().path()).unwrap();
            // The loader writes a binding's newline separately, so two threads can share a line.
            let bindings = log
                .split("binding file ")
                .filter_map(|rest| rest.lines().next())
                .filter(|line| line.matches("libcuda.so").count() == 1);
            let symbols = bindings.flat_map(|line| after(line, "symbol `"));
            called.extend(symbols.map(|symbol| function(symbol).into()));
        }
    }
    let implemented = Exports::read().implemented();
    let never = &implemented - &called;
    assert!(never.is_empty(), "no driver*.c calls: {never:?}");
    assert!(implemented.len() >= 380, "{}", implemented.len());
}

#[test]
fn a_program_that_uses_no_cuda_is_undisturbed() {
    for options in [&[][..], &["--preload"]] {
        let mut command = run(options, "sh");
        let finished = Finished::from(command.args(["-c", "(ls /proc/self/task) | wc -l"]));
        assert_eq!(finished.success(), "1\n", "it has threads of the shim's");
    }
}
