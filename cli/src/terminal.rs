//! Writing for people. Names and messages come from other users and other machines, so no control
//! character in them reaches the terminal; and a reader that has gone is no error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// `text` on one line, with whatever would steer a terminal spelt out.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match steers(c) {
            true => plain.extend(c.escape_default()),
            false => plain.push(c),
        }
    }
    plain
}

/// Control characters, and those that break a line or change its direction.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes lines to standard output.
pub fn print(text: impl Display) -> Result<()> {
    let lines: Vec<_> = text.to_string().lines().map(plain).collect();
    write(&(lines.join("\n") + "\n")).map(drop)
}

/// Writes `text` to standard output as it is, and says whether there is still a reader.
pub fn write(text: &str) -> Result<bool> {
    let mut output = io::stdout().lock();
    match output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => (outcome.map(|()| true)).context("cannot write to standard output"),
    }
}

/// Writes `value` to standard output as JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(plain_json(&serde_json::to_string_pretty(value)?))
}

/// The same JSON with nothing in it that steers a terminal: `serde_json` escapes only what it must.
pub fn plain_json(json: &str) -> String {
    let escape = |c| match c != '\n' && steers(c) {
        true => format!("\\u{:04x}", c as u32),
        false => c.into(),
    };
    json.chars().map(escape).collect()
}

/// Says something on standard error. Further lines are indented, so none passes for a message.
pub fn note(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message
        .lines()
        .map(|line| plain(line.trim_start()))
        .collect();
    let text = format!("telewarp: {}\n", lines.join("\n  "));
    drop(io::stderr().write_all(text.as_bytes()));
}

/// Says why a command failed.
pub fn report(error: &anyhow::Error) {
    note(format_args!("{error:#}"));
}

/// `1 GPU`, `2 GPUs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text` as one word of a shell command.
pub fn quoted(text: impl Display) -> String {
    let text = text.to_string();
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-+./:,@".contains(c);
    match !text.is_empty() && text.chars().all(is_safe) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_out_what_steers_a_terminal() {
        let shown = plain("é\x1b[2J\r\n\u{9b}\u{202e}");
        assert_eq!(shown, r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn quotes_only_what_a_shell_would_misread() {
        assert_eq!(quoted("/etc/pool"), "/etc/pool");
        assert_eq!(quoted("it's $HOME"), r"'it'\''s $HOME'");
    }
}
