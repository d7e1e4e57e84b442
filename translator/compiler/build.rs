//! Fingerprints the translator's sources, so that a changed translator never takes a cached kernel
//! of an older one for its own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

const SOURCES: [&str; 2] = ["src", "../ptx/src"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in SOURCES {
        println!("cargo::rerun-if-changed={folder}");
        hash_tree(Path::new(folder), &mut hasher)?;
    }
    let fingerprint = hasher.finish();
    println!("cargo::rustc-env=TELEWARP_TRANSLATOR_FINGERPRINT={fingerprint:016x}");
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut impl Hasher) -> io::Result<()> {
    // Hidden files are editors' own, and come and go.
    if path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    {
        return Ok(());
    }
    path.hash(hasher);
    if !path.is_dir() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()));
    let mut children = entries.collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children
        .iter()
        .try_for_each(|child| hash_tree(child, hasher))
}
