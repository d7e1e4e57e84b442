//! How the process ends when a device faults: with ROCm's message on stderr, and `abort`.
//!
//! A second line, which ROCm has no counterpart for, says what the emulator saw.

use std::fmt::Display;
use std::io::Write;
use std::time::SystemTime;

use telewarp_gfx942::{Access, Fault, FaultKind, Space};

use crate::device::Device;
use crate::memory::{Address, PAGE, View};

/// Addresses from here on are outside the GPU's page tables.
const APERTURE_END: u64 = 1 << 48;

/// An `hsa_status_t` with which a queue stops, and ROCr's text for it.
struct QueueError(u32, &'static str);

const APERTURE_VIOLATION: QueueError = QueueError(
    0x29,
    "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent attempted to access memory beyond the \
     largest legal address.",
);
const ILLEGAL_INSTRUCTION: QueueError = QueueError(
    0x2a,
    "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent attempted to execute an illegal shader \
     instruction.",
);
const INVALID_ALLOCATION: QueueError = QueueError(
    0x1003,
    "HSA_STATUS_ERROR_INVALID_ALLOCATION: The requested allocation is not valid.",
);
const EXCEPTION: QueueError = QueueError(
    0x1016,
    "HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception.",
);

/// A kernel faulted.
pub fn kernel_fault(device: &Device, view: &View, fault: &Fault) -> ! {
    let message = match fault.kind {
        FaultKind::Memory {
            space: Space::Global,
            address: address @ ..APERTURE_END,
            ..
        }
        | FaultKind::BadJump(address) => page_fault(device, view, Address(address)),
        FaultKind::Memory { .. } | FaultKind::Misaligned(_) => {
            queue_error(device, APERTURE_VIOLATION)
        }
        FaultKind::Trap(_) => queue_error(device, EXCEPTION),
        FaultKind::InvalidLaunch(_) => queue_error(device, INVALID_ALLOCATION),
        _ => queue_error(device, ILLEGAL_INSTRUCTION),
    };
    die(&message, fault)
}

/// A copy or a fill reached a page that it may not use.
pub fn transfer_fault(device: &Device, view: &View, page: Address) -> ! {
    let details = format_args!("a copy or fill has no access to address {:#x}", page.0);
    die(&page_fault(device, view, page), details)
}

/// An operand of a BLAS routine reaches an address that the device may not use.
pub fn operand_fault(device: &Device, view: &View, address: Address) -> ! {
    let details = format_args!("a BLAS routine has no access to address {:#x}", address.0);
    die(&page_fault(device, view, address), details)
}

/// A copy or a fill starts at a reserved address with nothing mapped. HIP takes that for pageable
/// memory, and crashes on it.
pub fn unmapped_copy(address: Address) -> ! {
    let address = address.0;
    die(
        "",
        format_args!("a copy or fill starts at {address:#x}, which is reserved but not mapped"),
    )
}

/// The driver has reset the device.
pub fn reset(device: &Device) -> ! {
    let node = device.gpu.slot + 1;
    let message =
        format!("HW Exception by GPU node-{node} (Agent handle: {device:p}) reason :GPU Hang\n");
    die(&message, "TELEWARP_EMULATOR_FAULTS asks for a reset")
}

/// The emulator itself failed, where it has no caller to tell.
pub fn internal(what: &str) -> ! {
    die("", format_args!("internal error: {what}"))
}

/// Prints one line of the emulator's own.
pub fn report(details: impl Display) {
    print("", details);
}

fn page_fault(device: &Device, view: &View, address: Address) -> String {
    let page = address.0 / PAGE * PAGE;
    let found = |access| view.space.find(&(page..page + 1), access).is_some();
    let reason = match found(Access::Read) && !found(Access::ReadWrite) {
        true => "Write access to a read-only page",
        false => "Page not present or supervisor privilege",
    };
    // The C library's `%p` has a word for null.
    let page = if page == 0 {
        "(nil)".into()
    } else {
        format!("{page:#x}")
    };
    // Node 0 is the host.
    let node = device.gpu.slot + 1;
    format!(
        "Memory access fault by GPU node-{node} (Agent handle: {device:p}) on address {page}. \
         Reason: {reason}.\n"
    )
}

fn queue_error(device: &Device, QueueError(code, text): QueueError) -> String {
    let time = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros();
    let queues = &device.streams;
    format!(
        ":0:rocdevice.cpp            :2998: {time} us:  Callback: Queue {queues:p} aborting with \
         error : {text} code: {code:#x}\n"
    )
}

fn print(rocm_message: &str, details: impl Display) {
    let text = format!("{rocm_message}telewarp emulator: {details}\n");
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn die(rocm_message: &str, details: impl Display) -> ! {
    print(rocm_message, details);
    std::process::abort()
}
