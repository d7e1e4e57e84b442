//! The benchmark's targets as a test, since counts of instructions do not vary from run to run.

mod cases;
mod measure;

use measure::{MEAN_TARGET, Table, WORST_TARGET};

#[test]
fn translated_code_is_about_as_tight_as_native() {
    let table = Table::measure(&cases::all());
    assert!(table.mean() <= MEAN_TARGET, "{table}");
    assert!(table.worst().ratio() <= WORST_TARGET, "{table}");
    assert!(table.needless_scratch().is_empty(), "{table}");
}
