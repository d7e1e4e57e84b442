//! What outlives a release: the store's records, and a pool's folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use telewarp_scheduler::records::{Record, RecordError};
use telewarp_scheduler::{Keys, KeysError, Tokens};

fn golden() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("records.txt").lines();
    lines.map(|line| line.split_once(' ').unwrap())
}

#[test]
fn records_keep_their_bytes_and_tolerate_new_fields() {
    for (key, value) in golden() {
        let grown = value.replacen('{', r#"{"later":[{}],"#, 1);
        let (parsed, record) = Record::decode(key, grown.as_bytes()).unwrap().unwrap();
        assert_eq!(parsed.to_string(), key);
        assert_eq!(String::from_utf8(record.encode()).unwrap(), value);
    }
    assert_eq!(Record::decode("later/kind", b"?"), Ok(None));
}

#[test]
fn newer_and_damaged_records_are_told_apart() {
    let mut random = fastrand::Rng::with_seed(1);
    for (key, value) in golden() {
        let newer = Record::decode(key, br#"{"version":2}"#);
        assert!(matches!(newer, Err(RecordError::Newer { version: 2, .. })));
        for _ in 0..50 {
            let cut = Record::decode(key, &value.as_bytes()[..random.usize(..value.len())]);
            assert!(matches!(cut, Err(RecordError::Damaged { .. })));
        }
    }
}

#[test]
fn a_folder_is_private_never_overwritten_and_survives_an_editor() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("pool");
    assert!(matches!(Keys::load(&folder), Err(KeysError::Missing(_))));
    let (keys, tokens) = Keys::create(&folder).unwrap();
    assert!(matches!(Keys::create(&folder), Err(KeysError::Exists(_))));
    for path in fs::read_dir(&folder).unwrap().map(|e| e.unwrap().path()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        let text = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
        fs::write(path, format!("\u{feff}{text} \r\n")).unwrap();
    }
    let loaded = Keys::load(&folder).unwrap();
    assert_eq!(loaded.fingerprint(), keys.fingerprint());
    assert_eq!(Tokens::load(&folder).unwrap().admin, tokens.admin);

    let other = scratch.path().join("other");
    Keys::create(&other).unwrap();
    fs::copy(other.join("pool.key"), folder.join("pool.key")).unwrap();
    assert!(matches!(Keys::load(&folder), Err(KeysError::Damaged(..))));
    fs::write(folder.join("pool.json"), r#"{"format":2}"#).unwrap();
    assert!(matches!(Keys::load(&folder), Err(KeysError::Newer(_, 2))));
}
