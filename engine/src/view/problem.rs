//! Errors and warnings.

use console::{Term, style};
use rke2w_core::problem::{Findings, Place, Problem};
use rke2w_core::secret::mask;

use super::{counted, line_on};

/// Formats findings for stderr. Errors come last, where the user looks first.
pub fn findings(findings: &Findings) -> String {
    let (warning, error) = (style("warning").yellow().bold().for_stderr(), style("error").red().bold().for_stderr());
    let warnings = findings.warnings.iter().map(|problem| in_full(&warning.to_string(), problem));
    let errors = findings.errors.iter().map(|problem| in_full(&error.to_string(), problem));
    let count = (findings.errors.len() > 1).then(|| format!("{}\n", counted(findings.errors.len(), "error")));
    warnings.chain(errors).chain(count).collect::<Vec<_>>().join("\n")
}

/// The short form of a problem, for the list of warnings in a plan.
pub fn brief(problem: &Problem) -> String {
    let place = problem.place.as_ref().map(|place| format!(" (line {})", place.line)).unwrap_or_default();
    let line = |lead, text: &str| line_on(&Term::stdout(), lead, &mask(text), 4);
    let hint = problem.hint.as_ref().map(|hint| line("    ", hint)).unwrap_or_default();
    line("  ! ", &format!("{}{place}", problem.message)) + &hint
}

fn in_full(label: &str, problem: &Problem) -> String {
    let line = |lead: String, text: &str, hanging| line_on(&Term::stderr(), &lead, &mask(text), hanging);
    let mut text = line(format!("{label}: "), &problem.message, 2);
    text.extend(problem.place.as_deref().map(excerpt));
    text.extend(
        problem
            .evidence
            .as_deref()
            .map(|evidence| textwrap::indent(&format!("{}\n", mask(evidence).trim_end()), "  | ")),
    );
    text.extend(
        problem.hint.as_deref().map(|hint| line(format!("  {}: ", style("hint").cyan().for_stderr()), hint, 8)),
    );
    text
}

fn excerpt(Place { file, line, column, text }: &Place) -> String {
    let mut excerpt = format!("  --> {file}:{line}:{column}\n");
    if let Some(text) = text {
        let margin = line.to_string().len();
        excerpt += &format!("  {line} | {text}\n  {:margin$} | {:>column$}\n", "", "^");
    }
    mask(&excerpt)
}
