//! The interpreter is no kinder than the hardware.

use telewarp_gfx942::{Access, ComputeUnits, Device, Fault, FaultKind, Launch, Space};

use crate::tools::{assemble, kernel, line, run};

/// Runs one wave on a buffer of 64 dwords. v1 is four times the lane.
fn attempt(device: &Device, body: &str) -> Result<[u32; 64], Fault> {
    let kernel = kernel(
        &assemble(&format!("v_lshlrev_b32 v1, 2, v0; {body}")),
        "test",
    );
    let mut buffer = [0; 64];
    run(device, &kernel, line(1, 64), &mut buffer).map(|_| buffer)
}

fn fault(body: &str) -> FaultKind {
    attempt(&Device::new(1), body).expect_err(body).kind
}

#[test]
fn every_access_is_checked_to_the_byte() {
    let flat = |aperture| {
        format!(
            "s_mov_b64 s[6:7], src_{aperture}_base; v_mov_b64 v[2:3], s[6:7]; \
             flat_load_dword v4, v[2:3]"
        )
    };
    for (access, last, space) in [
        ("global_load_dword v2, v1, s[4:5]", 0, Space::Global),
        ("global_store_dword v1, v1, s[4:5]", 0, Space::Global),
        ("global_load_ubyte v2, v1, s[4:5]", 3, Space::Global),
        ("ds_read_b32 v2, v1", 256, Space::Lds),
        ("ds_write_b128 v1, v[0:3]", 244, Space::Lds),
        ("scratch_store_dword off, v1, off", 60, Space::Scratch),
        (&flat("shared"), 508, Space::Lds),
        (&flat("private"), 60, Space::Scratch),
    ] {
        attempt(&Device::new(1), &format!("{access} offset:{last}")).unwrap();
        let kind = fault(&format!("{access} offset:{}", last + 1));
        assert!(
            matches!(kind, FaultKind::Memory { space: found, .. } if found == space),
            "{kind}"
        );
    }
    for body in [
        "global_load_dword v2, v1, s[4:5] offset:-1",
        "s_load_dwordx2 s[6:7], s[4:5], 252",
        "ds_read2_b32 v[2:3], v1 offset1:65",
        "global_atomic_add v1, v1, s[4:5] offset:4",
    ] {
        assert!(matches!(fault(body), FaultKind::Memory { .. }), "{body}");
    }
}

#[test]
fn inactive_lanes_touch_nothing() {
    let body = "s_mov_b64 exec, 1; global_store_dword v1, v1, s[4:5] offset:252; \
                ds_write_b32 v1, v1 offset:508";
    attempt(&Device::new(1), body).unwrap();
}

#[test]
fn code_and_arguments_are_read_only() {
    for base in ["s_getpc_b64 s[4:5]", "s_mov_b64 s[4:5], s[0:1]"] {
        let kind = fault(&format!(
            "{base}; v_mov_b32 v1, 0; global_store_dword v1, v1, s[4:5]"
        ));
        assert!(matches!(
            kind,
            FaultKind::Memory {
                access: Access::ReadWrite,
                ..
            }
        ));
    }
}

#[test]
fn nothing_survives_from_the_last_wave() {
    let zeroing = "v_mov_b32 v2, 0; s_mov_b32 s9, 0; v_accvgpr_write_b32 a3, 0; \
                   ds_write_b32 v1, v2; scratch_store_dword off, v2, off";
    for read in [
        "",
        "v_mov_b32 v2, s9",
        "v_accvgpr_read_b32 v2, a3",
        "ds_read_b32 v2, v1",
        "scratch_load_dword v2, off, off",
    ] {
        let body = format!("{read}; global_store_dword v1, v2, s[4:5]");
        assert_eq!(
            attempt(&Device::new(1), &format!("{zeroing}; {body}")),
            Ok([0; 64])
        );
        assert!(
            !attempt(&Device::new(1), &body).unwrap().contains(&0),
            "{read}"
        );
    }
}

#[test]
fn registers_end_with_the_allocation() {
    attempt(
        &Device::new(1),
        "v_mov_b32 v47, s31; v_accvgpr_write_b32 a31, 0",
    )
    .unwrap();
    for (body, register) in [
        ("v_mov_b32 v48, 0", "v48"),
        ("ds_read_b128 v[46:49], v1", "v49"),
        ("v_accvgpr_write_b32 a32, 0", "a32"),
        ("s_mov_b32 s32, 0", "s32"),
        ("s_set_gpr_idx_on 46, gpr_idx(DST); v_mov_b32 v2, 0", "v48"),
    ] {
        assert_eq!(fault(body), FaultKind::Register(register.into()));
    }
}

#[test]
fn faults_say_what_and_where() {
    let trap = attempt(&Device::new(1), "s_trap 2").unwrap_err();
    let pc = trap.pc.unwrap();
    // The kernel is aligned, and four dwords come before the trap.
    assert_eq!(pc % 256, 16);
    assert_eq!(
        trap.to_string(),
        format!("kernel test at pc {pc:#x}: the kernel raised trap 2")
    );
    assert!(
        fault("s_sethalt 1")
            .to_string()
            .contains("SOPP opcode 13, encoded as [bf8d0001]")
    );
    assert!(matches!(fault("s_setpc_b64 s[4:5]"), FaultKind::BadJump(_)));
    assert!(matches!(
        fault("ds_add_u32 v1, v1 offset:2"),
        FaultKind::Misaligned(_)
    ));
}

#[test]
fn halves_that_reach_barriers_apart_can_be_flagged() {
    let (low, high) = (
        "s_mov_b32 exec_hi, 0; s_barrier",
        "s_not_b64 exec, exec; s_barrier",
    );
    let strict = Device::new(1).flag_half_wave_barriers(true);
    attempt(&Device::new(1), &format!("{low}; {high}")).unwrap();
    attempt(&strict, &format!("{low}; {low}")).unwrap();
    let fault = attempt(&strict, &format!("{low}; {high}")).unwrap_err();
    assert_eq!(fault.kind, FaultKind::HalfWaveBarrier(u64::MAX << 32));
}

#[test]
fn impossible_launches_are_refused() {
    let kernel = kernel(&assemble(""), "test");
    for launch in [
        line(0, 64),
        line(1, 0),
        line(1, 1025),
        line(1 << 26, 64),
        Launch {
            dynamic_lds: 65536 - 511,
            ..line(1, 64)
        },
        Launch {
            compute_units: ComputeUnits(0b100),
            ..line(1, 64)
        },
    ] {
        let fault = run(&Device::new(2), &kernel, launch, &mut [0]).unwrap_err();
        assert!(
            matches!(fault.kind, FaultKind::InvalidLaunch(_)),
            "{launch:?}"
        );
    }
    run(
        &Device::new(2),
        &kernel,
        Launch {
            dynamic_lds: 65536 - 512,
            ..line(1, 1024)
        },
        &mut [0],
    )
    .unwrap();
}
