//! Metrics in Prometheus's text format, version 0.0.4.
//!
//! There is no registry: a server keeps its counts where they arise, and writes them into an
//! [`Exposition`] when it is scraped. So a series ends when its subject does, and nothing is paid
//! between scrapes. Label values may be any text; they are escaped here.

use std::fmt::{self, Display, Write};

/// The media type of an [`Exposition`].
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The labels of one series, as names and values.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// The answer to one scrape. Each family is to be opened once.
#[derive(Debug, Default)]
pub struct Exposition(String);

/// The series of one metric, which the format wants together.
pub struct Family<'a> {
    name: &'static str,
    text: &'a mut String,
}

/// How many observations were at most each of some bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    bounds: &'static [f64],
    /// Not cumulative. The last is for what is above every bound.
    counts: Vec<u64>,
    sum: f64,
}

impl Exposition {
    /// Opens a metric that only rises. Its name ends in `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.open(name, help, "counter")
    }

    /// Opens a metric that rises and falls.
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.open(name, help, "gauge")
    }

    /// Opens a metric whose series are written with [`Family::distribution`].
    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.open(name, help, "histogram")
    }

    /// The text, as it is served.
    pub fn into_text(self) -> String {
        self.0
    }

    fn open(&mut self, name: &'static str, help: &str, kind: &str) -> Family<'_> {
        let help = help.replace('\\', r"\\").replace('\n', r"\n");
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        let text = &mut self.0;
        Family { name, text }
    }
}

impl Family<'_> {
    /// Writes one series of a counter or a gauge.
    pub fn sample(&mut self, labels: Labels, value: f64) -> &mut Self {
        self.line("", labels, value);
        self
    }

    /// Writes one series of a histogram.
    pub fn distribution(&mut self, labels: Labels, histogram: &Histogram) -> &mut Self {
        let mut total = 0;
        let bounds = histogram.bounds.iter().chain([&f64::INFINITY]);
        for (&bound, count) in bounds.zip(&histogram.counts) {
            total += count;
            let bound = Number(bound).to_string();
            let labels = [labels, &[("le", &bound)]].concat();
            self.line("_bucket", &labels, total as f64);
        }
        self.line("_sum", labels, histogram.sum);
        self.line("_count", labels, total as f64);
        self
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: f64) {
        let (name, labels, value) = (self.name, Braced(labels), Number(value));
        writeln!(self.text, "{name}{suffix}{labels} {value}").expect("a string takes any text");
    }
}

impl Histogram {
    /// An empty histogram. The bounds are finite, and rise.
    pub fn new(bounds: &'static [f64]) -> Self {
        Self {
            bounds,
            counts: vec![0; bounds.len() + 1],
            sum: 0.0,
        }
    }

    /// Counts one observation.
    pub fn observe(&mut self, value: f64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += 1;
        self.sum += value;
    }
}

struct Number(f64);

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("+Inf"),
            f64::NEG_INFINITY => f.write_str("-Inf"),
            // A sum of no numbers is -0, which the addition makes 0.
            value => (value + 0.0).fmt(f),
        }
    }
}

struct Braced<'a>(Labels<'a>);

impl Display for Braced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.0.iter().enumerate() {
            write!(f, "{}{name}=\"", if index == 0 { '{' } else { ',' })?;
            for character in value.chars() {
                match character {
                    '\\' | '"' => write!(f, "\\{character}")?,
                    '\n' => f.write_str(r"\n")?,
                    // The format has no escape for these, and they can steer a terminal.
                    _ if character.is_control() => write!(f, "\\{}", character.escape_unicode())?,
                    _ => f.write_char(character)?,
                }
            }
            f.write_char('"')?;
        }
        f.write_str(if self.0.is_empty() { "" } else { "}" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_value_or_its_line() {
        let mut out = Exposition::default();
        let labels = [("a", "x\"} 1\nforged 2\\"), ("b", "<é>\u{1b}")];
        out.gauge("g", "Help.").sample(&labels, 0.5);
        let series = r#"g{a="x\"} 1\nforged 2\\",b="<é>\\u{1b}"} 0.5"#;
        let expected = format!("# HELP g Help.\n# TYPE g gauge\n{series}\n");
        assert_eq!(out.into_text(), expected);
    }

    #[test]
    fn buckets_are_cumulative_and_include_their_bounds() {
        let (mut out, mut histogram) = (Exposition::default(), Histogram::new(&[1.0, 2.5]));
        for value in [1.0, 2.0, 9.0] {
            histogram.observe(value);
        }
        out.histogram("h", "Help.").distribution(&[], &histogram);
        let expected = [
            r#"h_bucket{le="1"} 1"#,
            r#"h_bucket{le="2.5"} 2"#,
            r#"h_bucket{le="+Inf"} 3"#,
            "h_sum 12",
            "h_count 3",
        ];
        assert_eq!(Vec::from_iter(out.into_text().lines().skip(2)), expected);
    }
}
