//! Splits PTX into tokens, and skips braced text without doing so.
//!
//! Tokens start and end at ASCII bytes, so slicing the text at their edges cannot panic.

use memchr::{memchr, memchr3, memmem};

use crate::Pos;
use crate::error::{Parsed, fail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    /// An identifier or an opcode.
    Word(&'a str),
    /// A directive, modifier or selector, without its dot.
    Dot(&'a str),
    /// An integer, and whether PTX types it as unsigned.
    Int(u64, bool),
    F32(u32),
    F64(f64),
    /// A string, without its quotes.
    Text(&'a str),
    /// One character of punctuation.
    Mark(u8),
    /// An operator of two characters.
    Digraph(&'a str),
    End,
}

const WORD_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 128u8 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

pub(crate) fn is_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// No `"` lies between `at` and here. Remembering that keeps skipping linear.
    next_quote: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, start: Pos) -> Self {
        Self {
            text,
            at: start.0 as usize,
            next_quote: 0,
        }
    }

    pub fn pos(&self) -> Pos {
        Pos(self.at as u32)
    }

    /// The text from `start` to the end of the last token.
    pub fn since(&self, start: Pos) -> &'a str {
        &self.text[start.0 as usize..self.at]
    }

    /// The byte at `at`, or NUL past the end.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    pub fn next(&mut self) -> Parsed<(Pos, Token<'a>)> {
        self.skip_blanks()?;
        let (start, pos) = (self.at, self.pos());
        let token = match (self.byte(start), self.byte(start + 1)) {
            (0, _) => Token::End,
            (b'0'..=b'9', _) => match self.number() {
                Some(number) => number,
                None => return fail(pos, "this is no number that fits in 64 bits"),
            },
            (b'.', second) if is_word_byte(second) => self.dotted(),
            (first, second) if is_word_byte(first) || first == b'%' && is_word_byte(second) => {
                self.at = self.word_end(start + 1);
                Token::Word(self.since(pos))
            }
            (b'"', _) => Token::Text(self.string()?),
            (b'<' | b'>' | b'=' | b'!', b'=')
            | (b'<', b'<')
            | (b'>', b'>')
            | (b'&', b'&')
            | (b'|', b'|') => {
                self.at += 2;
                Token::Digraph(self.since(pos))
            }
            (b'#', _) => return fail(pos, "PTX must be preprocessed before it is loaded"),
            (mark, _) if mark.is_ascii_punctuation() => {
                self.at += 1;
                Token::Mark(mark)
            }
            (other, _) => return fail(pos, format!("unexpected byte {other:#04x}")),
        };
        Ok((pos, token))
    }

    /// Whether the next thing but for white space is `mark`.
    pub fn is_followed_by(&self, mark: u8) -> bool {
        self.rest().trim_ascii_start().first() == Some(&mark)
    }

    fn word_end(&self, mut at: usize) -> usize {
        while is_word_byte(self.byte(at)) {
            at += 1;
        }
        at
    }

    fn skip_blanks(&mut self) -> Parsed<()> {
        loop {
            match self.byte(self.at) {
                b' ' | b'\t'..=b'\r' => self.at += 1,
                b'/' if self.skip_comment()? => {}
                b'#' | b'@' if self.at_annotation() => self.skip_line(),
                _ => return Ok(()),
            }
        }
    }

    /// Whether a preprocessor's line marker or a line of debug data starts here.
    fn at_annotation(&self) -> bool {
        match self.rest() {
            [b'#', rest @ ..] => {
                let rest = rest.trim_ascii_start();
                rest.starts_with(b"line") || rest.first().is_some_and(u8::is_ascii_digit)
            }
            rest => rest.starts_with(b"@@DWARF"),
        }
    }

    fn skip_line(&mut self) {
        self.at += memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
    }

    /// At a slash, skips the comment that it starts, if it starts one.
    fn skip_comment(&mut self) -> Parsed<bool> {
        match self.byte(self.at + 1) {
            b'/' => self.skip_line(),
            b'*' => match memmem::find(&self.rest()[2..], b"*/") {
                Some(length) => self.at += length + 4,
                None => return fail(self.pos(), "this comment is never closed"),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn string(&mut self) -> Parsed<&'a str> {
        let mut end = self.at + 1;
        loop {
            match self.byte(end) {
                b'"' => break,
                b'\\' if matches!(self.byte(end + 1), b'"' | b'\\') => end += 2,
                0 | b'\n' => return fail(self.pos(), "this string is never closed"),
                _ => end += 1,
            }
        }
        let contents = &self.text[self.at + 1..end];
        self.at = end + 1;
        Ok(contents)
    }

    /// A dot and a word, which is a number in ` .5` but a modifier in `tex.2d`.
    fn dotted(&mut self) -> Token<'a> {
        let start = self.at;
        let attached = start > 0 && is_word_byte(self.byte(start - 1));
        if !attached
            && self.byte(start + 1).is_ascii_digit()
            && let Some(number) = self.number()
        {
            return number;
        }
        self.at = self.word_end(start + 1);
        while self.rest().starts_with(b"::") {
            self.at = self.word_end(self.at + 2);
        }
        Token::Dot(&self.text[start + 1..self.at])
    }

    /// Reads a literal, or leaves the lexer where it was.
    fn number(&mut self) -> Option<Token<'a>> {
        let mut end = self.word_end(self.at);
        let word = &self.text[self.at..end];
        let token = match word.as_bytes() {
            [b'0', b'x' | b'X', ..] => integer(&word[2..], 16)?,
            [b'0', b'b' | b'B', ..] => integer(&word[2..], 2)?,
            [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
                Token::F32(u32::from_str_radix(&word[2..], 16).ok()?)
            }
            [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
                Token::F64(f64::from_bits(u64::from_str_radix(&word[2..], 16).ok()?))
            }
            bytes if self.byte(end) == b'.' || bytes.iter().any(|byte| byte | 0x20 == b'e') => {
                if self.byte(end) == b'.' {
                    end = self.word_end(end + 1);
                }
                if matches!(self.byte(end - 1), b'e' | b'E')
                    && matches!(self.byte(end), b'+' | b'-')
                {
                    end = self.word_end(end + 1);
                }
                Token::F64(self.text[self.at..end].parse().ok()?)
            }
            [b'0', ..] => integer(word, 8)?,
            _ => integer(word, 10)?,
        };
        self.at = end;
        Some(token)
    }

    /// Having just read the `{` at `open`, moves past the `}` that matches it.
    pub fn skip_braces(&mut self, open: Pos) -> Parsed<()> {
        let bytes = self.text.as_bytes();
        let mut depth = 1u32;
        while depth > 0 {
            if self.next_quote < self.at {
                self.next_quote = memchr(b'"', self.rest()).map_or(bytes.len(), |n| self.at + n);
            }
            self.at = memchr3(b'{', b'}', b'/', &bytes[self.at..self.next_quote])
                .map_or(self.next_quote, |n| self.at + n);
            match self.byte(self.at) {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'/' if self.skip_comment()? => continue,
                b'/' => {}
                b'"' => {
                    self.string()?;
                    continue;
                }
                _ => return fail(open, "this `{` is never closed: is the PTX cut off?"),
            }
            self.at += 1;
        }
        Ok(())
    }
}

fn integer(digits: &str, radix: u32) -> Option<Token<'static>> {
    let bare = digits.strip_suffix('U');
    let value = u64::from_str_radix(bare.unwrap_or(digits), radix).ok()?;
    let unsigned = bare.is_some() || i64::try_from(value).is_err();
    Some(Token::Int(value, unsigned))
}
