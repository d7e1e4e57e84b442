use std::collections::HashSet;

use tempfile::TempDir;

use super::Outcome::{Hit, Miss};
use super::*;
use crate::{Info, Lowering, Target};

const CODE_BYTES: usize = 10_000;

fn key(kernel: &str) -> Key {
    Key::new(b"ptx", kernel, &Options::new(Target::Gfx942), "19")
}

/// Asks for `kernel`, with a stand-in for the translator, and checks what comes back.
fn ask(cache: &Cache, kernel: &str) -> Outcome {
    let expected = Translation {
        code_object: kernel
            .bytes()
            .chain([b'\n', 0])
            .cycle()
            .take(CODE_BYTES)
            .collect(),
        info: Info {
            symbol: kernel.to_owned(),
            lowering: Lowering::Scheduled {
                reason: "two\nlines".to_owned(),
            },
            parameter_bytes: 8,
            max_block_threads: 256,
            max_dynamic_shared_bytes: 0,
            static_shared_bytes: 0,
            needs: Default::default(),
            dynamic_stack: false,
        },
    };
    let (found, outcome) = cache
        .get_or_else(key(kernel), || Ok(expected.clone()))
        .unwrap();
    assert_eq!(found, expected);
    outcome
}

#[test]
fn a_later_cache_finds_the_entry_which_is_private() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("new/kernels");
    assert_eq!(ask(&Cache::open(&folder), "a"), Miss);
    assert_eq!(ask(&Cache::open(&folder), "a"), Hit);
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!(
        (mode(&folder), mode(&Cache::open(&folder).path(key("a")))),
        (0o700, 0o600)
    );
}

#[test]
fn every_input_is_part_of_the_key() {
    let options = Options::new(Target::Gfx942);
    let keys = [
        Key::new(b"ptx", "a", &options, "19"),
        Key::new(b"ptx ", "a", &options, "19"),
        Key::new(b"ptx", "b", &options, "19"),
        Key::new(b"ptx", "a", &options, "20"),
        Key::new(b"ptx", "9a", &options, "1"),
        Key::new(b"ptx", "a", &Options::new(Target::Gfx90a), "19"),
        Key::new(
            b"ptx",
            "a",
            &Options {
                max_block_threads: 256,
                ..options
            },
            "19",
        ),
    ];
    assert_eq!(HashSet::from(keys).len(), keys.len());
}

#[test]
fn a_damaged_or_misnamed_entry_is_a_miss_and_is_replaced() {
    let folder = TempDir::new().unwrap();
    let cache = Cache::open(folder.path());
    ask(&cache, "a");
    let path = cache.path(key("a"));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let mut entry = fs::read(&path).unwrap();
        let at = if round < 100 {
            round
        } else {
            random.usize(..entry.len())
        };
        if random.bool() {
            entry[at] ^= random.u8(1..);
        } else {
            entry.truncate(at);
        }
        fs::write(&path, entry).unwrap();
        assert_eq!([ask(&cache, "a"), ask(&cache, "a")], [Miss, Hit]);
    }
    fs::rename(&path, cache.path(key("b"))).unwrap();
    assert_eq!(ask(&cache, "b"), Miss);
}

#[test]
fn the_least_recently_used_entry_goes_and_other_files_stay() {
    let folder = TempDir::new().unwrap();
    let cache = Cache::open(folder.path()).with_capacity(CODE_BYTES as u64 * 7 / 2);
    let [foreign, abandoned] = ["notes.kernel", ".partial-kernel-x"].map(|name| {
        let path = folder.path().join(name);
        File::create(&path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        path
    });
    let outcomes = ["a", "b", "c", "a", "d", "a", "c", "d", "b"].map(|kernel| ask(&cache, kernel));
    assert_eq!(outcomes, [Miss, Miss, Miss, Hit, Miss, Hit, Hit, Hit, Miss]);
    assert!(foreign.exists() && !abandoned.exists());
}

#[test]
fn a_folder_that_cannot_be_written_still_translates() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = Cache::open(file.path().join("kernels"));
    assert_eq!([ask(&cache, "a"), ask(&cache, "a")], [Miss, Miss]);
}

#[test]
fn writers_that_evict_each_other_get_only_right_answers() {
    let folder = TempDir::new().unwrap();
    let capacity = CODE_BYTES as u64 * 4;
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let cache = Cache::open(folder.path()).with_capacity(capacity);
            let mut random = fastrand::Rng::with_seed(seed);
            scope
                .spawn(move || (0..100).for_each(|_| _ = ask(&cache, &random.u8(..8).to_string())));
        }
    });
    let files = fs::read_dir(folder.path()).unwrap();
    assert!(
        files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum::<u64>()
            <= capacity
    );
}
