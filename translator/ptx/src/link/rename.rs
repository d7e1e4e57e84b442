//! Finds and replaces names token by token, without parsing bodies.
//!
//! Scopes need no tracking: a local that hides a replaced name is replaced with it, everywhere.

use std::collections::HashSet;

use super::LinkError;
use crate::lexer::{Lexer, Token, is_word_byte};
use crate::{Pos, limits};

/// The instructions that can stand without a modifier.
const BARE_OPCODES: [&str; 6] = ["bra", "brkpt", "call", "exit", "ret", "trap"];

/// Each name in `text`, and where it ends. A function may be called `add`, so opcodes are not.
fn names(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut lexer = Lexer::new(text, Pos(0));
    std::iter::from_fn(move || {
        loop {
            match lexer.next() {
                Ok((_, Token::End)) => return None,
                Ok((_, Token::Word(word))) => {
                    let end = lexer.pos().0 as usize;
                    if !has_modifier(&text.as_bytes()[end..]) && !BARE_OPCODES.contains(&word) {
                        return Some((word, end));
                    }
                }
                Ok(_) => {}
                // The body that holds this will fail when it is parsed; the others must not.
                Err(fault) => {
                    let rest = text.as_bytes().get(fault.pos.0 as usize..)?;
                    let bad = rest.iter().take_while(|&&byte| is_word_byte(byte)).count();
                    let next = fault.pos.0 as usize + bad.max(1);
                    lexer = Lexer::new(text, Pos(next.min(text.len()) as u32));
                }
            }
        }
    })
}

/// Whether `.word` follows, and is longer than the `.x` that selects a vector's element.
fn has_modifier(rest: &[u8]) -> bool {
    matches!(rest, [b'.', _, second, ..] if is_word_byte(*second))
}

/// Those of the `declared` names that stand in `text` once more, in that order.
pub(super) fn used<'a>(text: &'a str, mut declared: HashSet<&'a str>) -> Vec<&'a str> {
    let (mut met, mut used) = (HashSet::new(), Vec::new());
    let mut names = names(text);
    while !declared.is_empty()
        && let Some((name, _)) = names.next()
    {
        if declared.contains(name) && !met.insert(name) {
            declared.remove(name);
            used.push(name);
        }
    }
    used
}

/// Appends `text` to `linked`, with `suffix` after each of the `clashing` names.
pub(super) fn copy(
    text: &str,
    clashing: &HashSet<&str>,
    suffix: &str,
    linked: &mut String,
) -> Result<(), LinkError> {
    let mut copied = 0;
    if !clashing.is_empty() {
        for (_, end) in names(text).filter(|(name, _)| clashing.contains(name)) {
            linked.extend([&text[copied..end], suffix]);
            copied = end;
            if linked.len() > limits::MODULE_BYTES {
                return Err(LinkError::TooLarge);
            }
        }
    }
    linked.push_str(&text[copied..]);
    Ok(())
}
