//! Finds and replaces names token by token, without parsing bodies.
//!
//! Scopes need no tracking: a local that hides a replaced name is replaced with it, everywhere.

use std::collections::HashSet;

use super::LinkError;
use crate::lexer::{Lexer, Token, is_word_byte};
use crate::{Module, Pos, limits};

/// The instructions that can stand without a modifier.
const BARE_OPCODES: [&str; 6] = ["bra", "brkpt", "call", "exit", "ret", "trap"];

/// Each name in `text`, or in its block at `block`, and where the name ends. A function may be
/// called `add`, so opcodes are left out.
fn names(text: &str, block: Option<Pos>) -> impl Iterator<Item = (&str, usize)> {
    let (mut lexer, mut depth) = (Lexer::new(text, block.unwrap_or(Pos(0))), 0_i64);
    std::iter::from_fn(move || {
        loop {
            match lexer.next() {
                Ok((_, Token::End)) => return None,
                Ok((_, Token::Mark(b'{'))) => depth += 1,
                Ok((_, Token::Mark(b'}'))) if block.is_some() && depth == 1 => return None,
                Ok((_, Token::Mark(b'}'))) => depth -= 1,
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

/// The names that a module's kernels and initialisers mention, directly or through functions.
pub(super) fn reachable(module: &Module) -> impl Iterator<Item = &str> {
    let kernels = module.kernels().iter().map(|kernel| &*kernel.name);
    let given = (module.declarations().iter()).flat_map(|variable| &variable.initializer);
    let pointed_to = given.flat_map(|given| &given.relocations);
    let mut pending: Vec<_> = kernels.chain(pointed_to.map(|to| &*to.symbol)).collect();
    let mut seen: HashSet<_> = pending.iter().copied().collect();
    std::iter::from_fn(move || {
        let name = pending.pop()?;
        if let Some(body) = module.function(name).and_then(|function| function.body) {
            let mentioned = names(module.text(), Some(body)).map(|(name, _)| name);
            pending.extend(mentioned.filter(|name| seen.insert(name)));
        }
        Some(name)
    })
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
        for (_, end) in names(text, None).filter(|(name, _)| clashing.contains(name)) {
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
