//! How tight translated code is: wave instructions and registers, beside native HIP's.
//!
//! Arguments name the kernels to measure; the default is all.

mod cases;
mod measure;

fn main() {
    let arguments = std::env::args().skip(1);
    let names: Vec<_> = arguments.filter(|word| !word.starts_with('-')).collect();
    let mut cases = cases::all();
    cases.retain(|case| names.is_empty() || names.iter().any(|name| name == case.kernel));
    assert!(!cases.is_empty(), "no kernel is named in {names:?}");
    println!("{}", measure::Table::measure(&cases));
}
