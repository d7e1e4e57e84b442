//! Waves, workgroups and dispatches that wait for each other all finish.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use telewarp_gfx942::{Access, AddressSpace, ComputeUnits, Device, Launch, Mapping};

use crate::tools::{assemble, compile, kernel, line, run};

static IMAGE: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(include_str!("c/scheduling.c"), &["-O2"]));

#[test]
fn a_wave_may_spin_on_a_later_wave() {
    let mut order = [0u32; 16];
    run(
        &Device::new(1),
        &kernel(&IMAGE, "last_wave_first"),
        line(1, 1024),
        &mut order,
    )
    .unwrap();
    assert!(order.into_iter().eq((0..16).rev()));
}

#[test]
fn all_resident_workgroups_meet_at_a_barrier() {
    let kernel = kernel(&IMAGE, "grid_barriers");
    for (threads, lanes) in [(1, 64), (1, 256), (64, 256)] {
        let workgroups = 4 * kernel.occupancy(lanes, 0);
        assert_eq!(workgroups * lanes, 4 * 2048);
        let mut arrivals = [0u32; 3];
        run(
            &Device::new(4).threads(threads),
            &kernel,
            line(workgroups, lanes),
            &mut arrivals,
        )
        .unwrap();
        assert_eq!(arrivals, [workgroups; 3]);
    }
}

#[test]
fn no_more_workgroups_are_resident_than_fit() {
    let mut now_and_most = [0u32; 2];
    let launch = Launch {
        dynamic_lds: 20 << 10,
        ..line(40, 1)
    };
    run(
        &Device::new(2),
        &kernel(&IMAGE, "count_residents"),
        launch,
        &mut now_and_most,
    )
    .unwrap();
    assert_eq!(now_and_most, [0, 6]);
}

#[test]
fn dispatches_may_wait_for_each_other() {
    let (device, kernel) = (Device::new(4), kernel(&IMAGE, "meet_other_dispatches"));
    let arrivals = AtomicU32::new(0);
    let start = arrivals.as_ptr() as u64;
    // SAFETY: the counter outlives the dispatches, and is an atomic.
    let memory = unsafe {
        AddressSpace::new([Mapping {
            start,
            len: 4,
            access: Access::ReadWrite,
        }])
    };
    let arguments = start.to_le_bytes();
    let launch = Launch {
        arguments: &arguments,
        ..line(8, 1)
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| device.dispatch(&kernel, &launch, &memory).unwrap());
        }
    });
    assert_eq!(arrivals.load(Ordering::Relaxed), 32);
}

#[test]
fn atomics_hold_across_cores() {
    let add = assemble("v_mov_b32 v1, 0; v_mov_b32 v2, 1; global_atomic_add v1, v2, s[4:5]");
    let mut total = [0u32];
    let counts = run(
        &Device::new(8),
        &kernel(&add, "test"),
        line(10_000, 100),
        &mut total,
    )
    .unwrap();
    assert_eq!(total, [1_000_000]);
    assert_eq!(counts.wave_instructions, 10_000 * 2 * 6);
}

#[test]
fn a_fault_stops_the_workgroups_that_spin() {
    let body = "s_cmp_eq_u32 s2, 5; spin: s_cbranch_scc0 spin; s_trap 2";
    run(
        &Device::new(8),
        &kernel(&assemble(body), "test"),
        line(8, 64),
        &mut [0],
    )
    .unwrap_err();
}

#[test]
fn workgroups_run_only_on_the_units_in_the_mask() {
    let units = ComputeUnits(1 << 1 | 1 << 6 | 1 << 19);
    let mut seen = [0u32];
    let launch = Launch {
        compute_units: units,
        ..line(30, 1)
    };
    let counts = run(
        &Device::new(20),
        &kernel(&IMAGE, "mark_unit"),
        launch,
        &mut seen,
    )
    .unwrap();
    assert_eq!(
        (counts.compute_units, ComputeUnits(seen[0].into())),
        (units, units)
    );
}

#[test]
fn every_work_item_learns_its_place() {
    let (grid, block) = ([2, 3, 4], [5, 7, 3]);
    let mut places = vec![0u32; 10 * 21 * 12];
    run(
        &Device::new(3),
        &kernel(&IMAGE, "places"),
        Launch::new(grid, block, &[]),
        &mut places,
    )
    .unwrap();
    let expected = (0..10 * 21 * 12).map(|n| (n % 10) | (n / 10 % 21) << 8 | (n / 210) << 16);
    assert!(places.into_iter().eq(expected));
}
