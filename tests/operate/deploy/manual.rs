//! The README and the pages under `docs`.

use std::fs;
use std::path::{Path, PathBuf};

use telewarp_tests::paths::source;

use super::read;

fn pages() -> Vec<PathBuf> {
    let files = source("docs").read_dir().unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    (files.filter(|path| path.extension().is_some_and(|kind| kind == "md"))).collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        title.replace(|c| !kept(c), "").replace(' ', "-")
    };
    let prose = prose(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn links_and_anchors_resolve() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages().into_iter().chain([source("README.md")]) {
        let text: String = prose(&page).split('`').step_by(2).collect();
        let targets = text.split("](").skip(1).filter_map(|s| s.split(')').next());
        for link in targets.filter(|link| !link.contains("://")) {
            links += 1;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|a| a == anchor);
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(links > 50, "only {links} links were found");
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    let table = readme.split_once("## Manual").unwrap().1;
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(table.contains(&link), "the README's table lacks {link}");
    }
}
