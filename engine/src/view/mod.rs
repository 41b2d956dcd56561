//! Formats all output. Secrets in text from a cloud, a node or a provider are masked here, just before printing.

mod changes;
pub mod conformance;
pub mod flavors;
pub mod import;
pub mod json;
mod markdown;
pub mod output;
pub mod page;
pub mod plan;
pub mod problem;
pub mod progress;
mod settings;
pub mod snapshots;
pub mod starter;
pub mod status;
mod topology;

use console::Term;
use rke2w_core::text::counted;

/// The width of paragraphs. It is fixed, so that the output is the same on every run.
const WIDTH: usize = 80;

/// Wraps text to [`WIDTH`], with `lead` at the start of the first line.
fn paragraph(lead: &str, text: &str) -> String {
    fill(lead, &rke2w_core::secret::mask(text), console::measure_text_width(lead).min(8), WIDTH)
}

/// Wraps text between words to the terminal's width. In a pipe the text stays on one line, so that grep finds it.
fn line_on(stream: &Term, lead: &str, text: &str, hanging: usize) -> String {
    match stream.size_checked() {
        Some((_, columns)) => fill(lead, text, hanging.min(usize::from(columns) / 2), columns.into()),
        None => format!("{lead}{text}\n"),
    }
}

/// Wraps text at spaces only, so that paths and URLs stay intact.
fn fill(lead: &str, text: &str, hanging: usize, width: usize) -> String {
    let hanging = " ".repeat(hanging);
    let options = textwrap::Options::new(width)
        .initial_indent(lead)
        .subsequent_indent(&hanging)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    textwrap::fill(text, options) + "\n"
}
