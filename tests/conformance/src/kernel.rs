//! Writes one PTX kernel for many forms, because each kernel costs a run of the compiler.
//!
//! Each thread has a row of 8-byte cells in one buffer: the inputs, which forms of the same input
//! types share, then each form's outputs.

use std::fmt;

use crate::form::{Form, INPUTS, OUTPUTS, Sample, Type};
use crate::inputs::{SAMPLES, samples};

pub const BLOCK: usize = 128;
const CELL_BYTES: usize = 8;

/// What an output's cell holds until the kernel writes it.
const UNWRITTEN: u64 = 0x5a5a_5a5a_5a5a_5a5a;

/// Which of Telewarp's two lowerings a kernel is written to get. NVIDIA's driver runs both alike.
#[derive(Clone, Copy, PartialEq)]
pub enum Lowering {
    /// The kernel has only the forms.
    Lockstep,
    /// A barrier with a thread count stands between the inputs and the forms.
    Scheduled,
}

impl Lowering {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Lockstep, Self::Scheduled];
}

impl fmt::Display for Lowering {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Lockstep => "lockstep",
            Self::Scheduled => "scheduled",
        })
    }
}

/// The inputs of one or more forms.
struct Group<'a> {
    first: &'a Form,
    cell: usize,
    samples: Vec<Sample>,
}

/// Where a form's inputs and outputs are.
struct Place {
    group: usize,
    output_cell: usize,
}

pub struct Kernel<'a> {
    forms: &'a [Form],
    groups: Vec<Group<'a>>,
    places: Vec<Place>,
    row_cells: usize,
}

impl<'a> Kernel<'a> {
    pub fn new(forms: &'a [Form]) -> Self {
        let (mut groups, mut places, mut cells) = (Vec::<Group>::new(), Vec::new(), 0);
        for form in forms {
            let fits = |Group { first, .. }: &Group| {
                first.inputs == form.inputs && first.example.is_none() && form.example.is_none()
            };
            let group = groups.iter().position(fits).unwrap_or(groups.len());
            if group == groups.len() {
                groups.push(Group {
                    first: form,
                    cell: cells,
                    samples: samples(form),
                });
                cells += form.inputs.len();
            }
            places.push(Place {
                group,
                output_cell: cells,
            });
            cells += form.outputs.len();
        }
        Self {
            forms,
            groups,
            places,
            row_cells: cells,
        }
    }

    /// The buffer as the kernel is to find it.
    pub fn buffer(&self) -> Vec<u64> {
        let mut buffer = vec![UNWRITTEN; self.row_cells * SAMPLES];
        for group in &self.groups {
            let count = group.first.inputs.len();
            for (row, sample) in buffer.chunks_mut(self.row_cells).zip(&group.samples) {
                row[group.cell..][..count].copy_from_slice(&sample[..count]);
            }
        }
        buffer
    }

    /// Each thread's inputs to the form `index`.
    pub fn samples(&self, index: usize) -> &[Sample] {
        &self.groups[self.places[index].group].samples
    }

    /// What the form `index` left in `buffer` for `thread`.
    pub fn outputs<'b>(&self, buffer: &'b [u64], index: usize, thread: usize) -> &'b [u64] {
        let start = thread * self.row_cells + self.places[index].output_cell;
        &buffer[start..][..self.forms[index].outputs.len()]
    }

    /// A module with one entry, `name`, whose parameter is the buffer.
    pub fn ptx(&self, name: &str, lowering: Lowering) -> String {
        let (row_bytes, shared_bytes) = (self.row_cells * CELL_BYTES, BLOCK * CELL_BYTES);
        let mut lines = vec![format!(
            ".version 8.1
.target sm_86
.address_size 64
.visible .entry {name}(.param .u64 buffer) {{
.shared .align {CELL_BYTES} .b8 cells[{shared_bytes}];
.reg .b32 %thread, %block, %unused;
.reg .b64 %row, %global, %shared, %generic;
ld.param.u64 %row, [buffer];
mov.u32 %thread, %tid.x;
mov.u32 %block, %ctaid.x;
mov.u64 %shared, cells;
mad.wide.u32 %shared, %thread, {CELL_BYTES}, %shared;
cvta.shared.u64 %generic, %shared;
mad.lo.u32 %thread, %block, {BLOCK}, %thread;
mad.wide.u32 %row, %thread, {row_bytes}, %row;
cvta.to.global.u64 %global, %row;"
        )];
        for group in &self.groups {
            for (cell, &input) in (group.cell..).zip(&group.first.inputs) {
                load(&mut lines, input, cell);
            }
        }
        if lowering == Lowering::Scheduled {
            lines.push(format!("bar.sync 1, {BLOCK};"));
        }
        for (form, place) in self.forms.iter().zip(&self.places) {
            let first_input = self.groups[place.group].cell;
            execute(&mut lines, form, first_input, place.output_cell);
        }
        lines.join("\n") + "\nret;\n}\n"
    }
}

/// What stands in an instruction for the operand of type `operand` whose cell is `cell`.
fn register(operand: Type, cell: usize) -> String {
    match operand {
        Type::Immediate(value) => (value as i64).to_string(),
        Type::Predicate => format!("%p{cell}"),
        _ => format!("%r{cell}"),
    }
}

fn declare(lines: &mut Vec<String>, operand: Type, cell: usize) {
    lines.push(format!(".reg .b{} %r{cell};", operand.register_bits()));
    if operand == Type::Predicate {
        lines.push(format!(".reg .pred %p{cell};"));
    }
}

fn load(lines: &mut Vec<String>, input: Type, cell: usize) {
    let (bits, offset) = (input.register_bits(), cell * CELL_BYTES);
    declare(lines, input, cell);
    lines.push(format!("ld.global.b{bits} %r{cell}, [%global+{offset}];"));
    if input == Type::Predicate {
        lines.push(format!("setp.ne.b{bits} %p{cell}, %r{cell}, 0;"));
    }
}

fn store(lines: &mut Vec<String>, output: Type, cell: usize) {
    let (bits, offset) = (output.register_bits(), cell * CELL_BYTES);
    lines.extend(match output {
        Type::Predicate => Some(format!("selp.b{bits} %r{cell}, 1, 0, %p{cell};")),
        Type::Carry => Some(format!("addc.u32 %r{cell}, 0, 0;")),
        Type::Borrow => Some(format!(
            "subc.u32 %r{cell}, 0, 0; neg.s32 %r{cell}, %r{cell};"
        )),
        _ => None,
    });
    lines.push(format!("st.global.b{bits} [%global+{offset}], %r{cell};"));
}

fn execute(lines: &mut Vec<String>, form: &Form, first_input: usize, first_output: usize) {
    let inputs = (first_input..).zip(form.inputs.iter().copied());
    let outputs = (first_output..).zip(form.outputs.iter().copied());
    for (cell, output) in outputs.clone() {
        declare(lines, output, cell);
    }
    lines.extend(inputs.clone().filter_map(|(cell, input)| match input {
        Type::Carry => Some(format!("add.cc.u32 %unused, %r{cell}, 0xffffffff;")),
        Type::Borrow => Some(format!("sub.cc.u32 %unused, 0, %r{cell};")),
        _ => None,
    }));
    let instruction = form.spelt(|name| {
        let inputs = INPUTS.into_iter().zip(inputs.clone());
        let mut all = inputs.chain(OUTPUTS.into_iter().zip(outputs.clone()));
        let (_, (cell, operand)) = all.find(|(known, _)| *known == name)?;
        Some(register(operand, cell))
    });
    let instruction = instruction.replace('(', "{").replace(')', "}") + ";";

    // A place in memory starts as the first input, and ends as the last output.
    let last = first_output + form.outputs.len() - 1;
    match memory(form, last * CELL_BYTES) {
        Some((operand, space, address)) => {
            let bits = form.inputs[0].register_bits();
            lines.extend([
                format!("st{space}.b{bits} {address}, %r{first_input};"),
                instruction.replace(operand, &address),
                format!("ld{space}.b{bits} %r{last}, {address};"),
            ]);
        }
        None => lines.push(instruction),
    }
    for (cell, output) in outputs {
        store(lines, output, cell);
    }
}

/// A form's memory operand, with the state space and the address that it stands for.
fn memory(form: &Form, offset: usize) -> Option<(&str, &'static str, String)> {
    let operand = form.operands.iter().find(|o| o.starts_with('['))?;
    let (space, address) = match operand.as_str() {
        "[shared]" if form.has("shared") => (".shared", "[%shared]".into()),
        "[shared]" => ("", "[%generic]".into()),
        _ if form.has("global") => (".global", format!("[%global+{offset}]")),
        _ => ("", format!("[%row+{offset}]")),
    };
    Some((operand, space, address))
}
