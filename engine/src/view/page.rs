//! The contents of a report, apart from its format. This module renders it as text, and `markdown` as Markdown.

use console::{Alignment, Term, measure_text_width, pad_str, style};
use itertools::Itertools;
use rke2w_core::problem::Problem;
use rke2w_core::secret::mask;

use super::{WIDTH, fill, line_on, paragraph, problem};

pub struct Page {
    pub title: String,
    pub lead: Vec<String>,
    pub sections: Vec<Section>,
    pub summary: Option<String>,
}

pub struct Section {
    pub title: String,
    pub body: Body,
}

pub enum Body {
    Table(Vec<Column>),
    Numbered(Vec<String>),
    Diff(Vec<DiffLine>),
    Warnings(Vec<Problem>),
}

/// A line of a list of changes.
pub struct DiffLine {
    /// `+`, `~` or `-`.
    pub sign: char,
    /// How many lines it stands under.
    pub depth: usize,
    pub text: String,
}

pub struct Column {
    /// Only Markdown shows headings, because its tables must have them.
    pub heading: &'static str,
    pub alignment: Alignment,
    pub cells: Vec<String>,
}

impl Section {
    pub fn new(title: impl Into<String>, body: Body) -> Self {
        Self { title: title.into(), body }
    }
}

impl Body {
    /// Leaves out a column that is empty in every row.
    pub fn table<const N: usize>(
        columns: [(&'static str, Alignment); N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let mut columns = columns.map(|(heading, alignment)| Column { heading, alignment, cells: Vec::new() });
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, cell)| column.cells.push(mask(&cell)));
        }
        Self::Table(columns.into_iter().filter(|column| column.cells.iter().any(|cell| !cell.is_empty())).collect())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Table(columns) => columns.is_empty(),
            Self::Numbered(items) => items.is_empty(),
            Self::Diff(lines) => lines.is_empty(),
            Self::Warnings(warnings) => warnings.is_empty(),
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Table(columns) => {
                let padded = columns.iter().map(|Column { alignment, cells, .. }| {
                    let width = cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
                    cells.iter().map(move |cell| pad_str(cell, width, *alignment, None).into_owned())
                });
                rows(padded).map(|row| table_row(&row)).collect()
            }
            Self::Numbered(items) => {
                items.iter().zip(1..).map(|(item, number)| paragraph(&format!("  {number}. "), item)).collect()
            }
            Self::Diff(lines) => {
                let line = |DiffLine { sign, depth, text }: &DiffLine| {
                    let lead = format!("{}{sign} ", " ".repeat(2 + 4 * depth));
                    line_on(&Term::stdout(), &lead, &one_line(text), lead.len() + 2)
                };
                lines.iter().map(line).collect()
            }
            Self::Warnings(warnings) => warnings.iter().map(problem::brief).collect(),
        }
    }
}

impl Page {
    /// The sections that are not empty.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| !section.body.is_empty())
    }

    pub fn text(&self) -> String {
        let head = [&self.title].into_iter().chain(&self.lead).map(|line| line_on(&Term::stdout(), "", &mask(line), 0));
        let sections = self.sections().map(|it| format!("\n{}\n{}", style(mask(&it.title)).bold(), it.body.text()));
        let summary = self
            .summary
            .iter()
            .map(|summary| format!("\n{}\n", style(fill("", &mask(summary), 0, WIDTH).trim_end()).bold()));
        head.chain(sections).chain(summary).collect()
    }
}

/// Makes a text safe to show as one line. A character that reverses the text after it could make a line seem to say
/// something else.
pub fn one_line(text: &str) -> String {
    let reverses = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    mask(text).replace(['\n', '\t'], " ").replace(reverses, "\u{fffd}")
}

/// Formats a row. If the last cell is too long, it wraps within its own column.
fn table_row(cells: &[String]) -> String {
    let mut cells = cells.iter().map(String::as_str).collect_vec();
    while cells.pop_if(|cell| cell.trim().is_empty()).is_some() {}
    let last = cells.pop().unwrap_or_default().trim_end();
    let lead = if last.is_empty() {
        String::new()
    } else {
        format!("  {}", cells.iter().map(|it| format!("{it}  ")).join(""))
    };
    line_on(&Term::stdout(), &lead, last, measure_text_width(&lead))
}

/// Transposes columns into rows.
pub fn rows(columns: impl Iterator<Item = impl Iterator<Item = String>>) -> impl Iterator<Item = Vec<String>> {
    let mut columns = columns.collect_vec();
    std::iter::from_fn(move || {
        columns.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>().filter(|row| !row.is_empty())
    })
}
