//! The version, errors' texts, groups and memory, and the refusals that are no status.

use std::ffi::c_char;

use telewarp_shim::host::Pointer;
use telewarp_shim::log;
use telewarp_shim::nccl::{self, Status};

use super::{reported, set, start};
use crate::abi::Out;

/// `NCCL_VERSION_CODE` of the release whose symbols are exported: 2.32.3.
const VERSION: i32 = 23203;

reported!(
    plain!(
        ncclGetErrorString,
        ncclGetLastError,
        ncclLLA2ACalcSlots,
        ncclTeamCft,
        ncclTeamCftMultimem,
        ncclTeamLsa,
        ncclTeamRail,
        ncclTeamRankToLsa,
        ncclTeamRankToWorld,
        ncclTeamWorld
    );

    fn ncclGetVersion(version: Out<i32>) {
        set(version, || Ok(VERSION))
    }

    fn ncclGroupStart() {
        nccl::start_group();
        Ok(())
    }

    fn ncclGroupEnd() {
        nccl::end_group()
    }

    // It refuses here, and not in the facade, so that the group does not stay open.
    fn ncclGroupSimulateEnd(_estimate: Pointer) {
        nccl::discard_group(Status::INVALID_USAGE.because("simulating a group is not supported"))
    }

    fn ncclMemAlloc(address: Out<u64>, bytes: u64) {
        set(address, || start().and_then(|()| Ok(nccl::allocate(bytes)?.0)))
    }

    fn ncclMemFree(start: Pointer) {
        nccl::free(start.address())
    }
);

#[allow(non_snake_case)]
extern "C" fn ncclGetErrorString(status: u32) -> *const c_char {
    nccl::describe(Status(status)).as_ptr()
}

#[allow(non_snake_case)]
extern "C" fn ncclGetLastError() -> *const c_char {
    nccl::last_error()
}

/// `ncclTeam_t` with no ranks: its size, the caller's rank in it, and its stride.
#[repr(C)]
struct Team([i32; 3]);

const NO_TEAM: Team = Team([0, -1, 0]);

/// Defines functions of the device interface, which refuse by a value that cannot be right.
macro_rules! refusing {
    ($($($name:ident)+ -> $type:ty = $value:expr;)*) => {$($(
        #[allow(non_snake_case)]
        extern "C" fn $name() -> $type {
            let _ = std::panic::catch_unwind(|| log::unsupported(stringify!($name)));
            $value
        }
    )+)*};
}

refusing! {
    ncclTeamCft ncclTeamCftMultimem ncclTeamLsa ncclTeamRail ncclTeamWorld -> Team = NO_TEAM;
    ncclLLA2ACalcSlots ncclTeamRankToLsa ncclTeamRankToWorld -> i32 = -1;
}
