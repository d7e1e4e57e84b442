//! Sizes as people write them.

/// Each unit's first letter, in order of size.
const PREFIXES: &str = "KMGTP";

/// Reads `512M`, `1.5 GiB`, `8gb` or a number of bytes. Every unit is a power of 1,024, as it is
/// wherever GPU memory is quoted.
pub fn parse(text: &str) -> Result<u64, String> {
    let wrong = || format!("{text:?} is not a size; write one like 512MiB or 16GiB");
    let upper = text.trim().to_ascii_uppercase();
    let digits = upper.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = upper.split_at(digits.unwrap_or(upper.len()));
    let number: f64 = number.parse().map_err(|_| wrong())?;
    let power = match unit.trim_start() {
        "" | "B" => 0,
        unit => {
            let names = |prefix| matches!(unit.strip_prefix(prefix), Some("" | "B" | "I" | "IB"));
            PREFIXES.chars().position(names).ok_or_else(wrong)? + 1
        }
    };
    let bytes = number * 1024f64.powi(power as i32);
    let fits = (1.0..u64::MAX as f64).contains(&bytes);
    fits.then_some(bytes as u64).ok_or_else(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in [
            "1610612736",
            "1536M",
            "1.5G",
            "1.5 GiB",
            " 1.5gb\r",
            "1536Mi",
        ] {
            assert_eq!(parse(text), Ok(3 << 29), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_size() {
        for text in [
            "",
            "0",
            "G",
            "-1G",
            "1,5G",
            "1.2.3",
            "4 gigs",
            "99999999P",
            "1e9",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
