//! Holds the interpreter against LLVM, against the host, and against its own promises of
//! strictness.

mod against_host;
mod against_objdump;
mod faults;
mod instructions;
mod loading;
mod scheduling;
mod tools;
