//! Columns of text.

use console::{Alignment, measure_text_width, pad_str};
use itertools::Itertools;

use crate::secret::mask;

/// Lines up rows, indented under a heading. A column that is empty in every row takes no room.
pub fn table<const N: usize>(alignments: [Alignment; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| mask(&cell))).collect_vec();
    let mut widths = [0; N];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = measure_text_width(cell).max(*width));
    }
    let line = |row: &[String; N]| {
        let cells = itertools::izip!(row, widths, alignments).filter(|(_, width, _)| *width > 0);
        format!(
            "  {}\n",
            cells.map(|(cell, width, alignment)| pad_str(cell, width, alignment, None)).join("  ").trim_end()
        )
    };
    rows.iter().map(line).collect()
}
