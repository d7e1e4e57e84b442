//! Reads case files, whose format `docs/conformance.md` describes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::expect::Expect;
use crate::form::{Bound, Example, Form, INPUTS, OUTPUTS, Sample, Tolerance, Type, number};
use crate::reference::{Reference, WARP};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[$((concat!($name, ".cases"), include_str!(concat!("../cases/", $name, ".cases")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = embedded![
    "approximate",
    "atomic",
    "bits",
    "compare",
    "convert",
    "fast-math",
    "float",
    "integer",
    "video",
    "warp"
];

/// The most forms that one line may stand for, and its most bytes once names are replaced.
const MOST_FORMS: usize = 10_000;
const LONGEST_LINE: usize = 4096;

/// Why there are no cases to run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or folder cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    /// A folder has no cases.
    #[error("{} has no .cases file with a form in it", .0.display())]
    Empty(PathBuf),
    /// A line of a file is wrong.
    #[error("{0}, line {1}: {2}")]
    Line(String, usize, String),
    /// The filter leaves nothing.
    #[error("no form or file name has {0:?} in it")]
    NoMatch(String),
}

/// Forms to check, in the order of their files.
pub struct Suite {
    pub(crate) forms: Vec<Form>,
}

impl Suite {
    /// The cases that come with this crate.
    pub fn built_in() -> Result<Self, Error> {
        let mut forms = Vec::new();
        for (file, text) in BUILT_IN {
            forms.extend(Self::parse(file, text)?.forms);
        }
        Ok(Self { forms })
    }

    /// The cases of each `.cases` file in `folder`.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let entries = fs::read_dir(folder).and_then(|all| all.map(|e| Ok(e?.path())).collect());
        let mut paths: Vec<_> = entries.map_err(|cause| Error::Read(folder.into(), cause))?;
        paths.retain(|path| path.extension().is_some_and(|end| end == "cases"));
        paths.sort();
        let mut forms = Vec::new();
        for path in paths {
            let text = fs::read_to_string(&path).map_err(|e| Error::Read(path.clone(), e))?;
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            forms.extend(Self::parse(&file, &text)?.forms);
        }
        match forms.is_empty() {
            true => Err(Error::Empty(folder.into())),
            false => Ok(Self { forms }),
        }
    }

    /// The cases in `text`, which messages call `file`.
    pub fn parse(file: &str, text: &str) -> Result<Self, Error> {
        let mut reader = Reader {
            file,
            names: HashMap::new(),
            reference: None,
            section: 0,
            forms: Vec::new(),
        };
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let text = text.split('#').next().unwrap_or_default().trim();
            let outcome = reader.line(line, text);
            outcome.map_err(|why| Error::Line(file.into(), line, why))?;
        }
        Ok(Self {
            forms: reader.forms,
        })
    }

    /// Keeps the forms whose text or file name contains `filter`.
    pub fn only(mut self, filter: &str) -> Result<Self, Error> {
        let matches = |form: &Form| form.file.contains(filter) || form.text().contains(filter);
        self.forms.retain(matches);
        match self.forms.is_empty() {
            true => Err(Error::NoMatch(filter.into())),
            false => Ok(self),
        }
    }
}

struct Reader<'a> {
    file: &'a str,
    names: HashMap<String, String>,
    reference: Option<Reference>,
    section: usize,
    forms: Vec<Form>,
}

impl Reader<'_> {
    fn line(&mut self, line: usize, text: &str) -> Result<(), String> {
        match first_word(text) {
            ("", _) => {}
            ("kernel", "") => self.section += 1,
            ("reference", name) => self.reference = Some(Reference::named(name)?),
            ("let", rest) => {
                let (name, value) = rest.split_once('=').ok_or("expected `let NAME = TEXT`")?;
                let value = substitute(value.trim(), &self.names)?;
                self.names.insert(name.trim().into(), value);
            }
            _ => {
                for text in expand(&substitute(text, &self.names)?)? {
                    let form = self.form(line, &text);
                    self.forms
                        .push(form.map_err(|why| format!("{why}: {text}"))?);
                }
            }
        }
        Ok(())
    }

    fn form(&self, line: usize, text: &str) -> Result<Form, String> {
        const SHAPE: &str = "expected `INSTRUCTION | OUTPUTS <- INPUTS`";
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut fields = text.split(" | ");
        let (opcode, operands) = first_word(fields.next().ok_or(SHAPE)?);
        let signature = fields.next().and_then(|field| field.split_once("<-"));
        let (outputs, inputs) = signature.ok_or(SHAPE)?;
        let mut form = Form {
            file: self.file.into(),
            line,
            section: self.section,
            words: opcode.split('.').map(Into::into).collect(),
            operands: operands.split(',').map(|o| o.trim().into()).collect(),
            outputs: list(outputs, "type", OUTPUTS.len(), Type::parse)?,
            inputs: list(inputs, "type", INPUTS.len(), Type::parse)?,
            reference: self.reference.ok_or("no `reference` line comes before")?,
            tolerances: Vec::new(),
            example: None,
        };
        for field in fields {
            match field.split_once("->") {
                Some((inputs, results)) => form.example = Some(example(&form, inputs, results)?),
                None => form.tolerances.push(tolerance(field).ok_or(
                    "expected `ulp N`, `relative 2^N` or `absolute 2^N`, then maybe `from X to Y`",
                )?),
            }
        }
        match form.expected(&[Sample::default(); WARP], 0) {
            Some(_) => Ok(form),
            None => Err("the reference does not know this form, with these outputs".into()),
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

/// From one to `most` words, each parsed.
fn list<T>(
    text: &str,
    what: &str,
    most: usize,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, String> {
    let words: Vec<_> = text.split_whitespace().collect();
    if !(1..=most).contains(&words.len()) {
        return Err(format!("expected 1 to {most} {what}s"));
    }
    let parse = |word| parse(word).ok_or_else(|| format!("`{word}` is not a {what}"));
    words.into_iter().map(parse).collect()
}

fn example(form: &Form, inputs: &str, results: &str) -> Result<Example, String> {
    let values = list(inputs, "number", INPUTS.len(), number)?;
    let results = list(results, "number", OUTPUTS.len(), number)?;
    if (values.len(), results.len()) != (form.inputs.len(), form.outputs.len()) {
        return Err("an example has a number for each input and output".into());
    }
    let registers = form.outputs.iter().zip(results);
    let elements = registers.flat_map(|(output, register)| output.elements(register));
    Ok(Example {
        inputs: std::array::from_fn(|index| values.get(index).copied().unwrap_or(0)),
        results: elements.map(Expect::Bits).collect(),
    })
}

fn tolerance(text: &str) -> Option<Tolerance> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (bound, domain) = words.split_at_checked(2)?;
    let power = || Some(bound[1].strip_prefix("2^")?.parse::<f64>().ok()?.exp2());
    Some(Tolerance {
        bound: match bound[0] {
            "ulp" => Bound::Ulps(bound[1].parse().ok()?),
            "relative" => Bound::Relative(power()?),
            "absolute" => Bound::Absolute(power()?),
            _ => return None,
        },
        domain: match domain {
            [] => f64::NEG_INFINITY..=f64::INFINITY,
            ["from", low, "to", high] => low.parse().ok()?..=high.parse().ok()?,
            _ => return None,
        },
    })
}

/// Replaces each `$name` that `names` has.
fn substitute(text: &str, names: &HashMap<String, String>) -> Result<String, String> {
    let mut pieces = text.split('$');
    let mut result = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphabetic());
        let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
        match names.get(name) {
            Some(value) => result.extend([value, rest]),
            None => result.extend(["$", piece]),
        }
    }
    match result.len() <= LONGEST_LINE {
        true => Ok(result),
        false => Err(format!("the line is longer than {LONGEST_LINE} bytes")),
    }
}

/// Every way to choose one alternative from each pair of braces.
fn expand(text: &str) -> Result<Vec<String>, String> {
    let (mut open, mut done) = (vec![text.to_owned()], Vec::new());
    while let Some(text) = open.pop() {
        let Some((before, rest)) = text.split_once('{') else {
            if text.contains(['$', '}']) {
                return Err(format!("an unknown $name or a stray brace: {text}"));
            }
            done.push(text);
            continue;
        };
        let (choices, after) = rest.split_once('}').ok_or("a brace is not closed")?;
        let (name, choices) = choices.split_once('=').unwrap_or(("", choices));
        for choice in choices.rsplit(',').map(str::trim) {
            let bound = HashMap::from([(name.trim().to_owned(), choice.to_owned())]);
            open.push(format!("{before}{choice}{}", substitute(after, &bound)?));
        }
        if open.len() + done.len() > MOST_FORMS {
            return Err(format!("the line stands for more than {MOST_FORMS} forms"));
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_multiply_and_names_follow_them() {
        let text = "\u{feff}reference integer\r\nlet both = u32,s32 # types\r\n\
                    {add,sub}.{T=$both}\td, a, b | $T <- $T 7 \r\n";
        let forms = Suite::parse("x", text).unwrap().forms;
        let texts: Vec<_> = forms.iter().map(Form::text).collect();
        let expected = ["add.u32", "add.s32", "sub.u32", "sub.s32"];
        assert_eq!(texts, expected.map(|opcode| format!("{opcode} d, a, 0x7")));
        assert!(forms[1].outputs[0].is_signed() && !forms[2].outputs[0].is_signed());
    }

    #[test]
    fn faults_are_named_with_their_line() {
        let many = "{a,b}".repeat(20);
        for (line, why) in [
            ("reference guess", "the references are"),
            ("add.{u32 d, a, b", "not closed"),
            ("add.$T d, a, b", "unknown $name"),
            ("add.u32 d, a, b", "OUTPUTS <- INPUTS"),
            ("add.u32 d, a, b | u33 <- u32", "`u33` is not a type"),
            ("frob.u32 d, a | u32 <- u32", "does not know"),
            ("neg.s32 d, a | s32 s32 <- s32", "does not know"),
            ("neg.s32 d, a | s32 <- s32 | 1 2 -> 3", "for each input"),
            ("neg.s32 d, a | s32 <- s32 | roughly 2", "`ulp N`"),
            (&many, "more than 10000"),
        ] {
            let error = Suite::parse("x", &format!("reference integer\n{line}")).err();
            let error = error.expect(line).to_string();
            assert!(
                error.starts_with("x, line 2") && error.contains(why),
                "{error}"
            );
        }
    }

    #[test]
    fn mutated_lines_are_refused_or_evaluate() {
        let mut rng = fastrand::Rng::with_seed(1);
        let forms = Suite::built_in().unwrap().forms;
        let mut pick = || &forms[rng.usize(..forms.len())];
        let mut accepted = 0;
        for round in 0..50_000 {
            let (mut form, donor) = (pick().clone(), pick());
            let at = round % form.words.len();
            form.words[at] = donor.words[round / 7 % donor.words.len()].clone();
            let warp = [std::array::from_fn(|i| !0 >> (round * (i + 1) % 64)); WARP];
            accepted += usize::from(form.expected(&warp, round % WARP).is_some());
        }
        assert!((1..50_000).contains(&accepted));
    }

    #[test]
    fn every_case_file_is_built_in() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases");
        let count = |suite: Result<Suite, _>| suite.unwrap().forms.len();
        assert_eq!(count(Suite::load(&folder)), count(Suite::built_in()));
    }

    #[test]
    fn the_references_agree_with_the_examples() {
        let mut examples = 0;
        for mut form in Suite::built_in().unwrap().forms {
            if let Some(Example { inputs, results }) = form.example.take() {
                let expected = form.expected(&[inputs; WARP], 0);
                assert_eq!(expected, Some(results), "{}", form.text());
                examples += 1;
            }
        }
        assert!(examples > 0);
    }
}
