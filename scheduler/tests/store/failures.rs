//! etcd's members die, freeze and forget, and it has other users.

use super::*;

#[tokio::test]
async fn calls_and_watches_outlive_any_member_and_a_restart_of_all() {
    let mut etcd = Etcd::start(3);
    // A store starts with its first endpoint, so this one is connected to the member that fails.
    let connected_to = async |etcd: &Etcd, member: usize, key: &str| {
        let mut endpoints = etcd.endpoints();
        endpoints.rotate_left(member);
        let store = Store::etcd(&EtcdOptions::new(endpoints)).unwrap();
        let revision = create(&store, key, None).await;
        let mut watch = store.watch(Revision(revision.0 - 1));
        assert_eq!(next_keys(&mut watch).await, [format!("+{key}")]);
        (store, watch)
    };

    let leader = etcd.leader();
    let (store, mut watch) = connected_to(&etcd, leader, "a").await;
    let lease = persist(async || store.grant(LONG).await).await.unwrap();
    etcd.kill(leader);
    create(&store, "b", Some(lease)).await;
    assert_eq!(next_keys(&mut watch).await, ["+b"]);
    etcd.restart();

    // The write goes elsewhere: the watch alone must notice that its member has gone silent.
    let (_, mut stranded) = connected_to(&etcd, 0, "c").await;
    etcd.signal(0, libc::SIGSTOP);
    create(&store_on(&etcd), "d", None).await;
    assert_eq!(next_keys(&mut stranded).await, ["+d"]);
    etcd.signal(0, libc::SIGCONT);

    etcd.kill(0);
    etcd.kill(1);
    let unavailable = |result| matches!(result, Ok(Err(StoreError::Unavailable(_))));
    assert!(unavailable(
        timeout(PATIENCE, stranded.next())
            .await
            .map(|r| r.map(drop))
    ));
    let nothing = Transaction::default();
    let confirmed = timeout(PATIENCE, store.commit(&nothing)).await;
    assert!(
        unavailable(confirmed.map(|r| r.map(drop))),
        "a minority answered"
    );

    etcd.kill_all();
    assert!(unavailable(
        timeout(PATIENCE, store.keep_alive(lease)).await
    ));
    etcd.restart();
    create(&store, "e", None).await;
    persist(async || store.keep_alive(lease).await)
        .await
        .unwrap();
    for key in ["+c", "+d", "+e"] {
        assert_eq!(next_keys(&mut watch).await, [key]);
    }
    assert_eq!(keys(&store).await, ["a", "b", "c", "d", "e"]);
}

#[tokio::test]
async fn a_watch_says_when_history_was_compacted_or_wiped() {
    let mut etcd = Etcd::start(1);
    let store = store_on(&etcd);
    let created = create(&store, "a", None).await;
    etcd.control(&["del", "/telewarp/a"]);
    let deleted = store.snapshot().await.unwrap().revision;
    etcd.control(&["compact", "--physical", &deleted.0.to_string()]);
    assert_eq!(
        next(&mut store.watch(created)).await,
        Err(StoreError::Compacted)
    );

    let mut watch = store.watch(deleted);
    create(&store, "b", None).await;
    assert_eq!(next_keys(&mut watch).await, ["+b"]);
    etcd.wipe();
    assert_eq!(next(&mut watch).await, Err(StoreError::Compacted));
}

#[tokio::test]
async fn pools_with_other_prefixes_are_not_seen() {
    let etcd = Etcd::start(1);
    let [ours, theirs] = ["/pool", "/pool0"].map(|prefix| {
        let mut options = EtcdOptions::new(etcd.endpoints());
        options.prefix = prefix.into();
        Store::etcd(&options).unwrap()
    });
    let mut watch = ours.watch(ours.snapshot().await.unwrap().revision);
    create(&theirs, "a", None).await;
    create(&ours, "b", None).await;
    assert_eq!(next_keys(&mut watch).await, ["+b"]);
    assert_eq!(keys(&ours).await, ["b"]);
    let listed = etcd.control(&["get", "--prefix", "--keys-only", "/"]);
    assert!(listed.split_whitespace().eq(["/pool/b", "/pool0/a"]));
}

/// etcd hangs up on clients that reset too many streams, and has a limit on open ones.
#[tokio::test]
async fn thousands_of_renewals_all_succeed() {
    let etcd = Etcd::start(1);
    let store = store_on(&etcd);
    let lease = store.grant(LONG).await.unwrap();
    for _ in 0..2500 {
        store.keep_alive(lease).await.unwrap();
    }
}
