//! Tables for the terminal.

use std::fmt;

use crate::terminal::plain;

/// Rows under headings, each column as wide as its widest cell.
pub struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> Self {
        let cell = |text: String| {
            if text.is_empty() {
                "-".into()
            } else {
                plain(&text)
            }
        };
        let headings = std::iter::once(headings.map(String::from));
        Self(headings.chain(rows.map(|row| row.map(cell))).collect())
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            let cells = self.0.iter().map(|row| row[column].chars().count());
            cells.max().unwrap_or(0)
        });
        self.0.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths);
            let line: String = cells
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(f, "{}", line.trim_end())
        })
    }
}

#[test]
fn columns_line_up_whatever_the_cells_hold() {
    let rows = [["a\nb", "1"], ["é", ""]].map(|row| row.map(String::from));
    let table = Table::new(["K", "V"], rows.into_iter());
    assert_eq!(table.to_string(), "K     V\na\\nb  1\né     -\n");
}
