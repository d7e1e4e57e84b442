//! Where things are in the checkout. A missing tool fails the test that needs it.

use std::path::{Path, PathBuf};

/// A file of the checkout.
pub fn source(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    root.expect("this crate is in the workspace").join(name)
}

/// A file that the set-up brings.
pub fn tool(name: &str) -> PathBuf {
    existing(source(".tools").join(name))
}

/// A file of the installation.
pub fn installed(name: &str) -> PathBuf {
    existing(source("target/dist").join(name))
}

/// A folder that tests keep results in between runs.
pub fn kept(name: &str) -> PathBuf {
    let folder = source("target/tests").join(name);
    std::fs::create_dir_all(&folder).expect("target is writable");
    folder
}

fn existing(path: PathBuf) -> PathBuf {
    assert!(
        path.exists(),
        "{} is missing; run `make test`",
        path.display()
    );
    path
}
