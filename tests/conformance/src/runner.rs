//! Runs forms on a device, and compares what they give with their references.

use crate::cases::Suite;
use crate::driver::{Device, Error};
use crate::expect::Expect;
use crate::form::{Form, INPUTS, Sample, Type};
use crate::inputs::SAMPLES;
use crate::kernel::{BLOCK, Kernel, Lowering};
use crate::reference::WARP;
use crate::report::{Counts, Finding, Progress, Report};

/// Fewer cost more runs of the compiler, and with more its time grows faster than their number.
const FORMS_PER_KERNEL: usize = 64;

const ENTRY: &str = "conformance";

impl Suite {
    /// Runs every form in both lowerings.
    pub fn run(&self, device: &mut Device, mut progress: impl FnMut(Progress)) -> Report {
        let mut report = Report {
            device: device.name().into(),
            forms: self.forms.len(),
            ..Report::default()
        };
        for forms in self.files() {
            if let Err(lost) = batches(forms).try_for_each(|batch| run(device, batch, &mut report))
            {
                report.stopped = Some(lost);
                break;
            }
            progress(Progress {
                file: &forms[0].file,
                report: &report,
            });
        }
        report
    }

    /// The PTX modules that a run loads, if none of them fails.
    pub fn modules(&self, lowering: Lowering) -> impl Iterator<Item = String> {
        let batches = self.files().flat_map(batches);
        batches.map(move |batch| Kernel::new(batch).ptx(ENTRY, lowering))
    }

    fn files(&self) -> impl Iterator<Item = &[Form]> {
        self.forms.chunk_by(|a, b| a.file == b.file)
    }
}

/// One file's forms, a kernel's worth at a time.
fn batches(forms: &[Form]) -> impl Iterator<Item = &[Form]> {
    let sections = forms.chunk_by(|a, b| a.section == b.section);
    sections.flat_map(|section| section.chunks(FORMS_PER_KERNEL))
}

/// Runs `forms` as one kernel, or if that fails, in halves. An error means the device is lost.
fn run(device: &mut Device, forms: &[Form], report: &mut Report) -> Result<(), Error> {
    let kernel = Kernel::new(forms);
    let shape = [SAMPLES / BLOCK, BLOCK].map(|count| count as u32);
    let mut buffers = Vec::new();
    for lowering in Lowering::ALL {
        let mut buffer = kernel.buffer();
        let Err(error) = device.run(&kernel.ptx(ENTRY, lowering), ENTRY, shape, &mut buffer) else {
            buffers.push(buffer);
            continue;
        };
        let recovered = device.reset();
        if forms.len() > 1 && recovered.is_ok() {
            let mut halves = forms.chunks(forms.len().div_ceil(2));
            return halves.try_for_each(|half| run(device, half, report));
        }
        let fault = match forms.len() {
            1 => format!("did not run: {error}"),
            count => format!("its kernel of {count} forms did not run: {error}"),
        };
        for form in forms {
            report
                .failures
                .push(Finding::new(form, vec![(lowering, fault.clone())]));
        }
        return recovered;
    }
    for (index, form) in forms.iter().enumerate() {
        let outputs = |lowering: usize, thread| kernel.outputs(&buffers[lowering], index, thread);
        let samples = kernel.samples(index);
        let faults = compare(form, samples, outputs, &mut report.counts);
        if faults.is_empty() {
            report.passed += 1;
        } else {
            report.failures.push(Finding::new(form, faults));
        }
    }
    Ok(())
}

/// For each lowering that went wrong: how often, and the first time. `outputs` takes the index of
/// a lowering, and a thread.
fn compare<'a>(
    form: &Form,
    samples: &[Sample],
    outputs: impl Fn(usize, usize) -> &'a [u64],
    counts: &mut Counts,
) -> Vec<(Lowering, String)> {
    let mut wrong = Lowering::ALL.map(|_| (0, None));
    let compared_before = counts.compared;
    for (thread, sample) in samples.iter().enumerate() {
        let warp = &samples[thread / WARP * WARP..][..WARP];
        let expected = form.expected(warp, thread % WARP).unwrap_or_default();
        if expected.iter().all(|&expect| expect == Expect::Any) {
            counts.open += wrong.len();
            continue;
        }
        counts.compared += wrong.len();
        for (lowering, (count, first)) in wrong.iter_mut().enumerate() {
            let registers = form.outputs.iter().zip(outputs(lowering, thread));
            let actual = || (registers.clone()).flat_map(|(output, &bits)| output.elements(bits));
            if !expected.iter().zip(actual()).all(|(e, a)| e.allows(a)) {
                *count += 1;
                first.get_or_insert_with(|| mismatch(form, thread, sample, &expected, actual()));
            }
        }
    }
    let is_vacuous = counts.compared == compared_before;
    let fault = |(lowering, (count, first)): (_, (usize, Option<String>))| match is_vacuous {
        true => Some((lowering, "the reference defines no result".into())),
        false => Some((lowering, format!("{count} of {SAMPLES} wrong; {}", first?))),
    };
    let lowerings = Lowering::ALL.into_iter().zip(wrong);
    lowerings.filter_map(fault).collect()
}

fn mismatch(
    form: &Form,
    thread: usize,
    sample: &Sample,
    expected: &[Expect],
    actual: impl Iterator<Item = u64>,
) -> String {
    let inputs = INPUTS.iter().zip(&form.inputs).zip(sample);
    let inputs = inputs.map(|((name, input), &bits)| match input {
        Type::Float(format) => format!("{name} = {bits:#x} ({:e})", format.value(bits)),
        _ => format!("{name} = {bits:#x}"),
    });
    let actual = expected
        .iter()
        .zip(actual)
        .map(|(expect, bits)| match expect {
            Expect::Between { format, .. } => format!("{bits:#x} ({:e})", format.value(bits)),
            _ => format!("{bits:#x}"),
        });
    format!(
        "thread {thread}, {}: expected {}, got {}",
        listed(inputs),
        listed(expected.iter().map(Expect::to_string)),
        listed(actual)
    )
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
