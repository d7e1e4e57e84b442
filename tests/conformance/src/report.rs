//! What a run found, and how it is shown.

use std::fmt;

use crate::driver;
use crate::form::Form;
use crate::kernel::Lowering;

/// How far a run is. It is given after each case file.
pub struct Progress<'a> {
    pub(crate) file: &'a str,
    pub(crate) report: &'a Report,
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, report } = self;
        let (done, forms, failed) = (report.done(), report.forms, report.failures.len());
        write!(f, "{done} of {forms} forms, {failed} failed: {file}")
    }
}

/// One form that did not conform, and what went wrong in each lowering.
pub(crate) struct Finding {
    form: String,
    faults: Vec<(Lowering, String)>,
}

impl Finding {
    pub fn new(form: &Form, faults: Vec<(Lowering, String)>) -> Self {
        let form = format!("{} ({}, line {})", form.text(), form.file, form.line);
        Self { form, faults }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.form)?;
        for same in self.faults.chunk_by(|a, b| a.1 == b.1) {
            let lowerings: Vec<_> = same.iter().map(|fault| fault.0.to_string()).collect();
            writeln!(f, "  {}: {}", lowerings.join(" and "), same[0].1)?;
        }
        Ok(())
    }
}

/// Results that the specification defines, and those that it leaves open.
#[derive(Default)]
pub(crate) struct Counts {
    pub compared: usize,
    pub open: usize,
}

/// The outcome of a run. Its text lists each form that did not conform, then a summary.
#[derive(Default)]
pub struct Report {
    pub(crate) device: String,
    pub(crate) forms: usize,
    pub(crate) passed: usize,
    pub(crate) counts: Counts,
    pub(crate) failures: Vec<Finding>,
    /// Why the device could no longer be used.
    pub(crate) stopped: Option<driver::Error>,
}

impl Report {
    /// Whether every form ran, and conformed.
    pub fn passed(&self) -> bool {
        self.passed == self.forms
    }

    fn done(&self) -> usize {
        self.passed + self.failures.len()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for finding in &self.failures {
            write!(f, "FAILED {finding}")?;
        }
        if let Some(error) = &self.stopped {
            let rest = self.forms - self.done();
            writeln!(f, "{rest} forms did not run: the device is lost ({error})")?;
        }
        let Counts { compared, open } = self.counts;
        writeln!(
            f,
            "{compared} results compared, {open} left open by the specification"
        )?;
        let (passed, failed, device) = (self.passed, self.failures.len(), &self.device);
        write!(f, "{passed} forms passed, {failed} failed, on {device}")
    }
}
