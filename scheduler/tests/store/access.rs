//! Getting into etcd: endpoints, TLS, users and passwords.

use std::path::Path;
use std::process::Command;

use telewarp_scheduler::store::{EtcdTls, EtcdUser};
use telewarp_tests::Finished;
use telewarp_tests::etcd::EtcdSetup;

use super::*;

/// Checks that the options are refused, at once or at the first call, with `words`.
async fn refused(options: &EtcdOptions, words: &str) {
    let used = async || Store::etcd(options)?.snapshot().await;
    match persist(used).await {
        Err(StoreError::Misconfigured(why)) => assert!(why.contains(words), "{why}"),
        other => panic!("{options:?} gave {other:?}"),
    }
}

/// Makes NAME.pem and NAME.key: an authority, or with `issuer` a certificate for loopback.
fn certify(folder: &Path, name: &str, issuer: Option<&str>) {
    let mut line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
         -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    if let Some(issuer) = issuer {
        line += &format!(
            " -CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:127.0.0.1"
        );
    }
    let mut command = Command::new("openssl");
    Finished::from(command.current_dir(folder).args(line.split(' '))).success();
}

#[tokio::test]
async fn malformed_endpoints_are_named() {
    refused(&EtcdOptions::new(vec![]), "no etcd endpoint").await;
    for endpoint in ["", "127.0.0.1", "unix://127.0.0.1:1", "127.0.0.1:99999"] {
        refused(&EtcdOptions::new(vec![endpoint.into()]), "HOST:PORT").await;
    }
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    certify(folder.path(), "ca", None);
    certify(folder.path(), "other", None);
    certify(folder.path(), "server", Some("ca"));
    certify(folder.path(), "client", Some("ca"));
    certify(folder.path(), "stranger", Some("other"));
    let flag = |flag: &str, name: &str| format!("--{flag}={}", file(name).display());
    let setup = EtcdSetup {
        tls: true,
        server_flags: vec![
            "--client-cert-auth".into(),
            flag("trusted-ca-file", "ca.pem"),
            flag("cert-file", "server.pem"),
            flag("key-file", "server.key"),
        ],
        client_flags: vec![
            flag("cacert", "ca.pem"),
            flag("cert", "client.pem"),
            flag("key", "client.key"),
        ],
    };
    let etcd = Etcd::start_with(1, setup);
    let with = |ca: &str, identity: Option<(&str, &str)>| EtcdOptions {
        tls: Some(EtcdTls {
            ca: file(ca),
            identity: identity.map(|(certificate, key)| (file(certificate), file(key))),
        }),
        ..EtcdOptions::new(etcd.endpoints())
    };
    let client = Some(("client.pem", "client.key"));

    let store = Store::etcd(&with("ca.pem", client)).unwrap();
    let mut watch = store.watch(store.snapshot().await.unwrap().revision);
    create(&store, "a", None).await;
    assert_eq!(next_keys(&mut watch).await, ["+a"]);

    refused(&with("other.pem", client), "invalid peer certificate").await;
    refused(&with("ca.pem", None), "TLS").await;
    refused(
        &with("ca.pem", Some(("stranger.pem", "stranger.key"))),
        "TLS",
    )
    .await;
    refused(&with("ca.pem", Some(("client.pem", "server.key"))), "TLS").await;
    refused(&with("missing.pem", client), "missing.pem").await;
    refused(&with("ca.key", client), "holds no certificate").await;
    refused(&EtcdOptions::new(etcd.endpoints()), "authority").await;
}

#[tokio::test]
async fn a_user_logs_in_again_when_its_token_is_no_longer_good() {
    let setup = EtcdSetup {
        tls: false,
        server_flags: vec!["--auth-token-ttl=1".into(), "--bcrypt-cost=4".into()],
        client_flags: vec!["--user=root:root".into()],
    };
    let mut etcd = Etcd::start_with(1, setup);
    let with = |password: &str| EtcdOptions {
        user: Some(EtcdUser {
            name: "pool".into(),
            password: password.into(),
        }),
        ..EtcdOptions::new(etcd.endpoints())
    };
    refused(&with("sesame"), "not enabled").await;
    for line in [
        "user add root:root",
        "user grant-role root root",
        "role add pool",
        "role grant-permission pool --prefix readwrite /telewarp/",
        "user add pool:sesame",
        "user grant-role pool pool",
        "auth enable",
    ] {
        etcd.control(&line.split(' ').collect::<Vec<_>>());
    }
    refused(&with("wrong"), "password").await;
    refused(&EtcdOptions::new(etcd.endpoints()), "password").await;
    let mut elsewhere = with("sesame");
    elsewhere.prefix = "/elsewhere".into();
    refused(&elsewhere, "permission denied").await;
    assert!(!format!("{elsewhere:?}").contains("sesame"));

    let store = Store::etcd(&with("sesame")).unwrap();
    let lease = store.grant(LONG).await.unwrap();
    let mut watch = store.watch(store.snapshot().await.unwrap().revision);
    sleep(Duration::from_secs(3)).await;
    // No second try: the store itself must renew the token.
    store.commit(&put("a", "", Some(lease))).await.unwrap();
    store.keep_alive(lease).await.unwrap();
    assert_eq!(next_keys(&mut watch).await, ["+a"]);

    etcd.kill_all();
    etcd.restart();
    persist(async || store.revoke(lease).await).await.unwrap();
    assert_eq!(next_keys(&mut watch).await, ["-a"]);
}
