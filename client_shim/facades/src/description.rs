//! The files in `libraries/`, each of which describes one of NVIDIA's libraries.
//!
//! ```text
//! # A comment.
//! file libexample.so.12 libexample.so.12    a soname, and its symbols' version if they have one
//! file libexample.so.13 libexample.so.13
//! link libexample.so                        a further name for the file above
//! refusal 15                                the status that means "not supported"
//! exampleCreate exampleDestroy              any other line: symbols
//! ```

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

/// A library, in all its versions.
pub struct Description<'a> {
    pub files: Vec<File<'a>>,
    pub refusal: u32,
    pub symbols: BTreeSet<&'a str>,
}

/// One shared object.
pub struct File<'a> {
    pub soname: &'a str,
    pub version: Option<&'a str>,
    pub links: Vec<&'a str>,
}

impl<'a> Description<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut files, mut refusal, mut symbols) = (Vec::new(), None, BTreeSet::new());
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default();
            let words: Vec<_> = line.split_whitespace().collect();
            let mut read = || {
                match words[..] {
                    ["file", soname, ref version @ ..] if version.len() < 2 => files.push(File {
                        soname,
                        version: version.first().copied(),
                        links: Vec::new(),
                    }),
                    ["link", name] => {
                        (files.last_mut().context("no `file` comes before it")?.links).push(name)
                    }
                    ["refusal", status] => refusal = Some(status.parse()?),
                    ["file" | "link" | "refusal", ..] => bail!("it has the wrong number of words"),
                    _ => {
                        for &name in &words {
                            let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
                            ensure!(name.chars().all(is_plain), "`{name}` is no name in C");
                            ensure!(symbols.insert(name), "`{name}` is listed twice");
                        }
                    }
                }
                Ok(())
            };
            read().with_context(|| format!("line {number}"))?;
        }
        ensure!(!files.is_empty(), "it names no `file`");
        let refusal = refusal.filter(|&status| status != 0);
        Ok(Self {
            files,
            refusal: refusal.context("it needs a `refusal` other than 0")?,
            symbols,
        })
    }
}
