//! A plot of time against round trip, on logarithmic axes, as SVG.

use std::ops::RangeInclusive;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
/// The edges of the plotted area. The legend is to its right.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 490.0;
const TOP: f64 = 20.0;
const BOTTOM: f64 = 350.0;

/// Okabe and Ito's colours, which stay distinct in colour blindness.
const COLOURS: [&str; 6] = [
    "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7",
];

pub struct Line {
    pub title: &'static str,
    /// A round trip and a time, both in seconds.
    pub points: Vec<(f64, f64)>,
}

/// Whole powers of ten, laid between two positions.
struct Axis {
    powers: RangeInclusive<i32>,
    from: f64,
    to: f64,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone, from: f64, to: f64) -> Self {
        let powers = values.map(|value| value.log10().floor() as i32);
        let (low, high) = (powers.clone().min(), powers.max());
        let powers = low.expect("there are points")..=high.expect("there are points") + 1;
        Self { powers, from, to }
    }

    fn place(&self, value: f64) -> f64 {
        let (low, high) = (*self.powers.start(), *self.powers.end());
        let part = (value.log10() - f64::from(low)) / f64::from(high - low);
        (self.from + part * (self.to - self.from)).round()
    }

    /// Each power's position and label.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        self.powers.clone().map(|power| {
            let units = [(0, "s"), (-3, "ms"), (-6, "µs")];
            let unit = units.into_iter().find(|unit| unit.0 <= power);
            let (base, unit) = unit.unwrap_or((-9, "ns"));
            let label = format!("{} {unit}", 10f64.powi(power - base));
            (self.place(10f64.powi(power)), label)
        })
    }
}

pub fn svg(lines: &[Line]) -> String {
    let points = lines.iter().flat_map(|line| &line.points);
    let across = Axis::covering(points.clone().map(|point| point.0), LEFT, RIGHT);
    let up = Axis::covering(points.map(|point| point.1), BOTTOM, TOP);
    let rule = |path: String| format!(r##"<path d="{path}" stroke="#ddd"/>"##);
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}""#),
        r#"  font-family="sans-serif" font-size="13">"#.into(),
        "<title>The time of a call against the round trip to its GPU</title>".into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text((LEFT + RIGHT) / 2.0, BOTTOM + 40.0, "middle", "round trip"),
    ];
    for (x, label) in across.ticks() {
        parts.push(rule(format!("M{x} {TOP}V{BOTTOM}")));
        parts.push(text(x, BOTTOM + 20.0, "middle", &label));
    }
    for (y, label) in up.ticks() {
        parts.push(rule(format!("M{LEFT} {y}H{RIGHT}")));
        parts.push(text(LEFT - 8.0, y + 4.0, "end", &label));
    }
    for (index, (line, colour)) in lines.iter().zip(COLOURS).enumerate() {
        let dot = |(x, y)| format!(r#"<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>"#);
        let places = (line.points.iter()).map(|&(x, y)| (across.place(x), up.place(y)));
        let path: String = places.clone().map(|(x, y)| format!("{x},{y} ")).collect();
        let stroke = format!(r#"fill="none" stroke="{colour}" stroke-width="2""#);
        parts.push(format!(r#"<polyline points="{path}" {stroke}/>"#));
        let key = (RIGHT + 20.0, TOP + 10.0 + 24.0 * index as f64);
        parts.extend(places.chain([key]).map(dot));
        parts.push(text(key.0 + 12.0, key.1 + 4.0, "start", line.title));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
