//! Requests that compete.

use super::*;

fn order(pool: &mut Pool) -> Vec<u64> {
    let verdicts = pool.step().into_iter();
    verdicts.map(|(session, _)| session).collect()
}

#[test]
fn orders_by_capped_priority_then_fair_share_then_age() {
    let mut pool = Pool::of(&[1]);
    pool.place(gpus(1));
    let capped = Policy {
        priority: 0,
        ..Policy::default()
    };
    pool.inventory.set_tenant("b", capped);
    let urgent = || with(gpus(1), |r| r.priority = 5);
    let a = pool.enqueue("a", gpus(1));
    let [b1, b2, b3] = [gpus(1), gpus(1), urgent()].map(|request| pool.enqueue("b", request));
    let c = pool.enqueue("c", urgent());
    assert_eq!(order(&mut pool), [c, b1, a, b2, b3]);
}

#[test]
fn a_contended_pool_is_divided_by_weight() {
    let mut pool = Pool::of(&[8]);
    let heavy = Policy {
        weight: 3,
        ..Policy::default()
    };
    pool.inventory.set_tenant("b", heavy);
    for tenant in [["a"; 20], ["b"; 20]].concat() {
        pool.enqueue(tenant, gpus(1));
    }
    pool.step();
    let held = ["a", "b"].map(|tenant| pool.inventory.usage(tenant).gpus());
    assert_eq!(held, [2.0, 6.0]);
}

#[test]
fn small_requests_of_a_tenant_that_holds_less_do_not_starve_a_large_one() {
    for wait in [false, true] {
        let mut pool = Pool::of(&[8]);
        pool.place(gpus(5));
        pool.ask("b", gpus(1)).unwrap();
        let large = pool.enqueue("a", gpus(3));
        for _ in 0..MOST_OVERTAKES {
            let small = pool.push("b", with(gpus(1), |r| r.wait = wait));
            pool.step();
            pool.end(1);
            assert!(pool.runs(small) && !pool.runs(large));
        }
        let small = pool.push("b", with(gpus(1), |r| r.wait = wait));
        pool.step();
        pool.end(1);
        pool.step();
        assert!(pool.runs(large) && !pool.runs(small));
    }
}

#[test]
fn a_waiter_keeps_only_the_gpus_that_it_could_use() {
    let mut pool = Pool::of(&[2, 1]);
    pool.join(2, vec![mi210()]);
    let east = with(gpus(1), |r| r.labels = vec![zone("east")]);
    let mi300x = with(east, |r| r.model = Some("mi300".into()));
    pool.place(mi300x.clone());
    pool.enqueue("b", with(mi300x, |r| r.gpus = 2));
    assert_eq!(pool.place(gpus(2)), "n1:0 n2:0");
    assert_eq!(
        pool.ask("a", gpus(1)),
        Err(Refusal::NotNow(Shortage::Queue))
    );
}

#[test]
fn a_waiter_for_quota_holds_up_only_its_own_tenant() {
    let mut pool = Pool::of(&[8]);
    pool.inventory.set_tenant("a", quota(Some(2), None));
    pool.place(gpus(1));
    pool.enqueue("a", with(gpus(2), |r| r.priority = 1));
    assert_eq!(
        pool.ask("a", gpus(1)),
        Err(Refusal::NotNow(Shortage::Quota))
    );
    assert!(pool.ask("b", gpus(7)).is_ok());
}

#[test]
fn a_waiter_for_absent_or_avoided_nodes_holds_up_nobody() {
    let mut pool = Pool::of(&[2, 2]);
    let mut down = node(2, vec![mi300x()]);
    down.is_available = false;
    pool.inventory.set_node("n2", &down);
    pool.enqueue("a", gpus(5));
    pool.enqueue("a", with(gpus(3), |r| r.avoid = vec![Fingerprint([0; 32])]));
    let reason = Shortage::Nodes;
    let waits = [1, 2].map(|position| (position.into(), Verdict::Wait { position, reason }));
    assert_eq!(pool.step(), waits);
    assert_eq!(pool.place(gpus(4)), "n0:0,1 n1:0,1");
}
