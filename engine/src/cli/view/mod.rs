//! How things look. Text from a cloud, a node or a provider is masked here, on its way out.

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

/// Fixed, so that the output is the same on every run.
const WIDTH: usize = 80;

/// `1 server`, `3 servers`.
fn counted(count: usize, noun: impl std::fmt::Display) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Fills lines after `lead`, keeping paths and URLs whole.
fn paragraph(lead: &str, text: &str) -> String {
    let hanging = " ".repeat(console::measure_text_width(lead).min(8));
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&hanging)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    textwrap::fill(&crate::secret::mask(text), options) + "\n"
}
