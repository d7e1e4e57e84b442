//! Why a worker died. ROCm answers a GPU fault by printing a line and aborting the process, so
//! that line is all there is to tell the client.

use std::process::ExitStatus;

use telewarp_protocol::{Failure, FailureKind};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::tally::Cause;

/// How much of the end of a worker's standard error is kept.
const KEPT_BYTES: usize = 4096;

/// How ROCr's line about a GPU that the driver has reset begins.
pub(crate) const RESET_SIGN: &str = "HW Exception by GPU";

/// What ROCm prints, and what it means.
const FAULTS: [(&str, FailureKind, &str); 6] = [
    (RESET_SIGN, FailureKind::LAUNCH_FAILED, "the GPU was reset"),
    (
        "Memory access fault by GPU",
        FailureKind::ILLEGAL_ADDRESS,
        ILLEGAL_ADDRESS,
    ),
    (
        "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
        FailureKind::ILLEGAL_ADDRESS,
        ILLEGAL_ADDRESS,
    ),
    (
        "HSA_STATUS_ERROR_EXCEPTION",
        FailureKind::LAUNCH_FAILED,
        "a kernel trapped",
    ),
    (
        "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION",
        FailureKind::LAUNCH_FAILED,
        "a kernel met an illegal instruction",
    ),
    (
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        FailureKind::OUT_OF_RESOURCES,
        "the GPU has no room for a kernel's private memory",
    ),
];

const ILLEGAL_ADDRESS: &str = "a kernel accessed an illegal address";

/// The end of what a worker wrote to its standard error.
#[derive(Default)]
pub(super) struct LastWords(Vec<u8>);

impl LastWords {
    pub async fn read(mut errors: impl AsyncRead + Unpin) -> Self {
        let (mut kept, mut chunk) = (Vec::new(), [0; KEPT_BYTES]);
        while let Ok(count @ 1..) = errors.read(&mut chunk).await {
            kept.extend_from_slice(&chunk[..count]);
            kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
        }
        Self(kept)
    }

    /// What made a worker that ended with `status` fail, if anything did.
    pub fn cause(&self, status: Option<ExitStatus>) -> Option<Cause> {
        let text = String::from_utf8_lossy(&self.0);
        match FAULTS.iter().find(|(sign, ..)| text.contains(sign)) {
            Some(&(RESET_SIGN, ..)) => Some(Cause::Reset),
            Some(_) => Some(Cause::Kernel),
            None => (!status.is_some_and(|status| status.success())).then_some(Cause::Crash),
        }
    }

    /// The failure to give the client of a worker that ended with `status`.
    pub fn explain(&self, status: Option<ExitStatus>) -> Failure {
        let text = String::from_utf8_lossy(&self.0);
        if !text.is_empty() {
            tracing::info!(output = ?text, "a worker ended");
        }
        let last_line = text.lines().rfind(|line| !line.trim().is_empty());
        let last_line = text.lines().find(|l| l.contains(RESET_SIGN)).or(last_line);
        let detail = last_line.map(|line| format!(" ({})", line.replace(char::is_control, " ")));
        let detail = detail.unwrap_or_default();
        if let Some((_, kind, meaning)) = FAULTS.iter().find(|(sign, ..)| text.contains(sign)) {
            return kind.because(format_args!("{meaning}{detail}"));
        }
        let how = status.map_or("an unknown status".into(), |status| status.to_string());
        FailureKind::LAUNCH_FAILED.because(format_args!("the worker ended with {how}{detail}"))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[tokio::test]
    async fn a_fault_is_found_after_any_amount_of_chatter() {
        let fault = "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x1000.";
        let output = format!("{}{fault}\n", "chatter\n".repeat(10_000));
        let failure = LastWords::read(output.as_bytes()).await.explain(None);
        assert_eq!(failure.kind, FailureKind::ILLEGAL_ADDRESS);
        assert!(failure.message.contains("on address 0x1000"), "{failure}");
    }

    #[test]
    fn another_death_names_the_signal() {
        let failure = LastWords::default().explain(Some(ExitStatus::from_raw(libc::SIGKILL)));
        assert_eq!(failure.kind, FailureKind::LAUNCH_FAILED);
        assert!(failure.message.contains("SIGKILL"), "{failure}");
    }
}
