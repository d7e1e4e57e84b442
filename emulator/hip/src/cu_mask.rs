//! `HSA_CU_MASK`, by which ROCr limits every queue of a process to some compute units.
//!
//! The value is sets such as `0,2-3:0-15,32` or `1:0xff`, between semicolons. As in ROCr, GPUs
//! count among those that `ROCR_VISIBLE_DEVICES` leaves, numbers that are too high are dropped, and
//! a set with a mistake is silently ignored together with all later ones.

/// The mask of each of `gpus` GPUs, where `value` gives one.
pub fn parse(value: &str, gpus: usize, units: u32) -> Vec<Option<u64>> {
    let value = value.replace(char::is_whitespace, "").to_ascii_lowercase();
    let (mut masks, mut named) = (vec![None; gpus], 0);
    for set in value.split_terminator(';') {
        let Some((these, mask)) = parse_set(set, gpus as u32, units) else {
            break;
        };
        if these & named != 0 {
            break;
        }
        named |= these;
        for gpu in (0..gpus).filter(|gpu| these >> gpu & 1 == 1) {
            masks[gpu] = Some(mask as u64);
        }
    }
    masks
}

fn parse_set(set: &str, gpus: u32, units: u32) -> Option<(u128, u128)> {
    let (these, mask) = set.split_once(':')?;
    let mask = match mask.strip_prefix("0x") {
        Some(digits) => {
            let shift_in = |mask: u128, c: char| Some(mask << 4 | u128::from(c.to_digit(16)?));
            digits.chars().try_fold(0, shift_in).filter(|&m| m != 0)?
        }
        None => parse_list(mask, units)?,
    };
    Some((parse_list(these, gpus)?, mask))
}

/// A bit for each listed number up to `highest`, which ROCr sets one above the last real one.
fn parse_list(list: &str, highest: u32) -> Option<u128> {
    let mut bits = 0;
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        let these = (first..=last.min(highest)).fold(0, |bits, number| bits | 1 << number);
        if last < first || bits & these != 0 {
            return None;
        }
        bits |= these;
    }
    (bits != 0).then_some(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_read_as_rocr_reads_them() {
        let read = |value| parse(value, 3, 8);
        assert_eq!(read(""), [None; 3]);
        assert_eq!(read("0,2:0-1, 4; 1:0XF0"), [0x13, 0xf0, 0x13].map(Some));
        assert_eq!(read("1-99:3,99"), [None, Some(8), Some(8)]);
        for mistake in [
            "0:2", "1:0x0", "1:2,2", "1:3-2", "1:1-2-3", "1", "1:x", "9:1",
        ] {
            let masks = parse(&format!("0:0;{mistake};2:1"), 3, 8);
            assert_eq!(masks, [Some(1), None, None], "{mistake}");
        }
    }
}
