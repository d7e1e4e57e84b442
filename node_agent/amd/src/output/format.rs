//! Turns records into text. As in CUDA, the host's C library formats each number, but here it only
//! ever sees a conversion that has been checked and rebuilt.

use std::ffi::{CString, c_int, c_void};

use telewarp_translator::abi::output::{Argument, FLAGS, FLOATS, INTEGERS, LONG, POINTERS};

/// Widths and precisions are cut to this, except for a string's precision.
const MAX_FIELD: i64 = 1 << 14;
/// Once this much text is waiting, fields are no longer padded: a short format can ask for a lot.
const MAX_PADDED_TEXT: usize = 256 << 20;
/// What a number takes beyond its width and precision: the largest double has 309 digits.
const NUMBER_BYTES: usize = 512;

/// What is left of a record. Past its end it reads as zeros.
struct Record<'a>(&'a [u8]);

enum Value<'a> {
    Number(u64),
    Text(&'a [u8]),
}

impl<'a> Record<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    fn text(&mut self) -> &'a [u8] {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }

    fn argument(&mut self) -> Option<Value<'a>> {
        match self.byte() {
            tag if tag == Argument::Text as u8 => Some(Value::Text(self.text())),
            tag if tag == Argument::Number as u8 => {
                Some(Value::Number(u64::from_le_bytes(self.bytes())))
            }
            _ => None,
        }
    }
}

/// The line that CUDA prints for a failed assertion.
pub fn assertion(record: &[u8]) -> Vec<u8> {
    let mut record = Record(record);
    let [bx, by, bz, tx, ty, tz, line, _] = [(); 8].map(|()| u32::from_le_bytes(record.bytes()));
    let [file, function, expression] = [(); 3].map(|()| String::from_utf8_lossy(record.text()));
    let place = format!("block: [{bx},{by},{bz}], thread: [{tx},{ty},{tz}]");
    format!("{file}:{line}: {function}: {place} Assertion `{expression}` failed.\n").into()
}

/// Appends what a call of `printf` prints. A conversion that makes no sense, or has no argument,
/// is printed as it was written.
pub fn print(record: &[u8], out: &mut Vec<u8>) {
    let mut record = Record(record);
    loop {
        match record.byte() {
            0 => return,
            b'%' => {
                let mut conversion = Conversion::default();
                let letter = conversion.read(&mut record);
                if conversion.write(letter, &mut record, out).is_none() {
                    out.push(b'%');
                    out.extend(conversion.spelling);
                }
                if letter == 0 {
                    return;
                }
            }
            byte => out.push(byte),
        }
    }
}

#[derive(Default)]
struct Conversion {
    spelling: Vec<u8>,
    flags: Vec<u8>,
    width: i64,
    precision: Option<i64>,
    long: bool,
    halvings: u32,
    lacks_argument: bool,
}

impl Conversion {
    /// Reads up to the letter that ends the conversion, and returns that.
    fn read(&mut self, record: &mut Record) -> u8 {
        loop {
            let letter = record.byte();
            self.spelling.extend((letter != 0).then_some(letter));
            let is_flag =
                FLAGS.contains(&letter) || (letter, self.width, self.precision) == (b'0', 0, None);
            let field = self.precision.as_mut().unwrap_or(&mut self.width);
            match letter {
                _ if is_flag && self.flags.contains(&letter) => {}
                _ if is_flag => self.flags.push(letter),
                b'0'..=b'9' => {
                    *field = (field.saturating_mul(10)).saturating_add((letter - b'0').into());
                }
                b'*' => match record.argument() {
                    Some(Value::Number(number)) => *field = (number as i32).into(),
                    _ => self.lacks_argument = true,
                },
                b'.' => self.precision = Some(0),
                b'h' => self.halvings += 1,
                _ if LONG.contains(&letter) => self.long = true,
                _ => return letter,
            }
        }
    }

    fn write(&self, letter: u8, record: &mut Record, out: &mut Vec<u8>) -> Option<()> {
        if letter == b'%' {
            out.push(letter);
            return Some(());
        }
        let takes_one = [INTEGERS, FLOATS, POINTERS, b"c"].map(|all| all.contains(&letter));
        let value = takes_one.contains(&true).then(|| record.argument())??;
        let most = if out.len() < MAX_PADDED_TEXT {
            MAX_FIELD
        } else {
            0
        };
        let width = self.width.clamp(-most, most);
        match (letter, value) {
            _ if self.lacks_argument => return None,
            (b's', Value::Text(text)) => self.pad(text, width, out),
            (b's', Value::Number(_)) => self.pad(b"(null)", width, out),
            (b'c', Value::Number(number)) => self.pad(&[number as u8], width, out),
            (b'n', _) | (_, Value::Text(_)) => return None,
            (_, Value::Number(number)) => {
                let precision = self.precision.unwrap_or(-1).clamp(-1, most);
                self.number(letter, number, [width as c_int, precision as c_int], out)?;
            }
        }
        Some(())
    }

    fn pad(&self, text: &[u8], width: i64, out: &mut Vec<u8>) {
        let spaces = vec![b' '; (width.unsigned_abs() as usize).saturating_sub(text.len())];
        let on_the_left = width < 0 || self.flags.contains(&b'-');
        let parts = if on_the_left {
            [text, &spaces]
        } else {
            [&spaces, text]
        };
        parts.iter().for_each(|part| out.extend(*part));
    }

    fn number(&self, letter: u8, bits: u64, field: [c_int; 2], out: &mut Vec<u8>) -> Option<()> {
        let [width, precision] = field;
        let is_integer = INTEGERS.contains(&letter);
        let size: &[u8] = if is_integer { b"ll" } else { b"" };
        let format =
            CString::new([b"%", &self.flags[..], b"*.*", size, &[letter]].concat()).ok()?;
        let unused = 64
            - if self.long {
                64
            } else {
                32 >> self.halvings.min(2)
            };
        let integer = match letter {
            b'd' | b'i' => ((bits << unused) as i64 >> unused) as u64,
            _ => bits << unused >> unused,
        };
        let room = NUMBER_BYTES + (width.unsigned_abs() + precision.unsigned_abs()) as usize;
        let mut text = vec![0u8; room];
        let (to, format) = (text.as_mut_ptr().cast(), format.as_ptr());
        // SAFETY: the format is one conversion, which takes two ints and a value of the type given.
        let length = unsafe {
            match letter {
                b'p' => libc::snprintf(to, room, format, width, precision, bits as *const c_void),
                _ if is_integer => libc::snprintf(to, room, format, width, precision, integer),
                _ => libc::snprintf(to, room, format, width, precision, f64::from_bits(bits)),
            }
        };
        out.extend(text.get(..usize::try_from(length).ok()?)?);
        Some(())
    }
}
