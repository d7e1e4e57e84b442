//! Hives, fabrics and the members of jobs.

use std::collections::BTreeSet;

use fastrand::Rng;
use telewarp_protocol::job::{HolderId, JobRequest};

use super::*;

/// Nodes, each with its fabric (or none, if that is empty) and the hive of each of its GPUs.
fn pool(nodes: &[(&str, impl AsRef<[u64]>)]) -> Pool {
    let mut pool = Pool::default();
    for (number, (fabric, hives)) in (0..).zip(nodes) {
        let gpus = hives.as_ref().iter().map(|&hive| Gpu { hive, ..mi300x() });
        let mut node = node(number, gpus.collect());
        let (key, value) = ("fabric".into(), fabric.to_string());
        (node.labels).extend((!fabric.is_empty()).then_some(Label { key, value }));
        pool.inventory.set_node(&format!("n{number}"), &node);
    }
    pool
}

#[test]
fn a_hive_with_room_goes_before_a_fuller_node() {
    let mut pool = pool(&[("", vec![0, 0]), ("", vec![1, 2, 1, 2, 2])]);
    assert_eq!(pool.place(gpus(2)), "n1:0,2");
    assert_eq!(pool.place(gpus(2)), "n1:1,3");
    assert_eq!(pool.place(gpus(2)), "n0:0,1");
}

#[test]
fn single_gpus_leave_whole_hives_free() {
    let mut pool = pool(&[("", [1, 2, 1, 2])]);
    let places = [1, 1, 2].map(|count| pool.place(gpus(count)));
    assert_eq!(places, ["n0:0", "n0:2", "n0:1,3"]);
}

#[test]
fn one_node_goes_before_one_fabric_and_that_before_fewer_nodes() {
    let sizes = [("", 4), ("b", 3), ("a", 2), ("a", 2), ("a", 2), ("", 4)];
    let nodes = sizes.map(|(fabric, gpus)| (fabric, vec![0; gpus]));
    assert_eq!(pool(&nodes).place(gpus(4)), "n0:0,1,2,3");
    assert_eq!(pool(&nodes).place(gpus(5)), "n2:0,1 n3:0,1 n4:0");
    assert_eq!(pool(&nodes).place(gpus(7)), "n0:0,1,2,3 n1:0,1,2");
}

#[test]
fn packing_takes_the_fabric_with_the_least_room() {
    let nodes = ["a", "a", "a", "b", "b"].map(|fabric| (fabric, [0]));
    assert_eq!(pool(&nodes).place(gpus(2)), "n3:0 n4:0");
    let spread = with(gpus(2), |request| request.spread = true);
    assert_eq!(pool(&nodes).place(spread), "n0:0 n1:0");
}

#[test]
fn a_member_is_split_over_nodes_only_if_it_must_be() {
    let job = |members: u32| {
        with(gpus(2 * members), |request| {
            request.job = Some(JobRequest {
                name: "job".into(),
                members: Some(members),
                member: None,
                holder: HolderId(1),
            });
        })
    };
    assert_eq!(Pool::of(&[3, 3]).place(job(2)), "n0:0,1 n1:0,1");
    assert_eq!(Pool::of(&[3, 3]).place(job(3)), "n0:0,1,2 n1:0,1,2");
}

/// Hive 0 is none, so each GPU in it is an island of its own.
fn island(nodes: &[(&str, Vec<u64>)], (node, index): (usize, usize)) -> (usize, u64, usize) {
    let hive = nodes[node].1[index];
    (node, hive, if hive == 0 { index } else { 0 })
}

#[test]
fn no_other_set_of_free_gpus_is_nearer_than_a_grant() {
    let mut seen = BTreeSet::new();
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut node = |_| {
            let fabric = ["", "a", "a", "b"][rng.usize(..4)];
            (fabric, (0..rng.u8(1..4)).map(|_| rng.u64(..3)).collect())
        };
        let nodes: Vec<(&str, Vec<u64>)> = (0..4).map(&mut node).collect();
        // Whether the set leaves a node, whether it leaves a fabric, and its islands or nodes.
        let distance = |set: &[(usize, usize)]| {
            let hosts = BTreeSet::from_iter(set.iter().map(|gpu| gpu.0));
            let fabrics = BTreeSet::from_iter(hosts.iter().map(|&host| nodes[host].0));
            let islands = BTreeSet::from_iter(set.iter().map(|&gpu| island(&nodes, gpu)));
            match hosts.len() {
                1 => (false, false, islands.len().min(2)),
                count => (true, fabrics.len() > 1 || fabrics.contains(""), count),
            }
        };
        let on = |node: usize| (0..nodes[node].1.len()).map(move |index| (node, index));
        let mut free: Vec<_> = (0..nodes.len()).flat_map(on).collect();
        let mut pool = pool(&nodes);
        while !free.is_empty() {
            let count = rng.u32(1..=free.len().min(5) as u32);
            let sets = (0..1u32 << free.len()).filter(|bits| bits.count_ones() == count);
            let members = |bits: u32| {
                let chosen = (0..free.len()).filter(|place| bits >> place & 1 == 1);
                Vec::from_iter(chosen.map(|place| free[place]))
            };
            let nearest = sets.map(|bits| distance(&members(bits))).min().unwrap();
            let request = with(gpus(count), |request| request.spread = rng.bool());
            let mut granted = Vec::new();
            for part in pool.ask("a", request).unwrap() {
                let node = part.node[1..].parse().unwrap();
                granted.extend(part.devices.iter().map(|it| (node, it.index as usize)));
            }
            assert_eq!(distance(&granted), nearest, "seed {seed}");
            free.retain(|gpu| !granted.contains(gpu));
            seen.insert((nearest.0, nearest.1, nearest.2.min(2)));
        }
    }
    assert_eq!(seen.len(), 4, "{seen:?}");
}
