//! The entry points of the computing functions.
//!
//! Each takes a handle and then only integers and pointers, so one piece of code serves them all.
//! An entry point loads its function's number and jumps to that code, which lays the arguments
//! that came in registers beside those on the stack.

use std::arch::naked_asm;

use telewarp_shim::Handle;
use telewarp_shim::blas::{Blas, Function};

use crate::export::{Code, Status};
use crate::libraries::guard;

/// More than there are functions.
const ENTRY_POINTS: usize = 1024;

/// A `mov` and a `jmp`, each with a 32-bit operand.
const ENTRY_BYTES: usize = 10;

/// How many arguments after the handle come in registers.
const IN_REGISTERS: usize = 5;

/// The entry point that has this symbol.
pub fn find(symbol: &str) -> Option<Code> {
    let number = Function::named(symbol)?.number();
    let first = entry_points as *const std::ffi::c_void;
    (number < ENTRY_POINTS).then(|| Code(first.wrapping_byte_add(number * ENTRY_BYTES)))
}

// SAFETY: the code keeps to the System V convention. Five pushes after the return address leave
// the stack aligned, and only registers that a callee may change are used.
#[unsafe(naked)]
unsafe extern "C" fn entry_points() {
    naked_asm!(
        ".cfi_startproc",
        "2:",
        ".rept {count}",
        // Spelled in bytes, so that the assembler cannot shorten the last jumps.
        ".byte 0xb8", // mov eax, the entry point's number
        ".long (. - 2b) / {bytes}",
        ".byte 0xe9", // jmp 3f
        ".long 3f - . - 4",
        ".endr",
        "3:",
        ".irp register, r9, r8, rcx, rdx, rsi",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov esi, eax",
        "mov rdx, rsp",
        "call {enter}",
        "add rsp, {pushed}",
        ".cfi_adjust_cfa_offset -{pushed}",
        "ret",
        ".cfi_endproc",
        count = const ENTRY_POINTS,
        bytes = const ENTRY_BYTES,
        pushed = const IN_REGISTERS * size_of::<i64>(),
        enter = sym enter,
    )
}

/// `stack` holds the arguments from registers, the return address, and then the other arguments.
unsafe extern "C" fn enter(handle: Handle<Blas>, function: Function, stack: *const i64) -> Status {
    // SAFETY: the function asks only for arguments that its caller has passed.
    let word =
        |index: usize| unsafe { stack.add(index + usize::from(index >= IN_REGISTERS)).read() };
    guard(function.name(), || function.call(handle, &word))
}
