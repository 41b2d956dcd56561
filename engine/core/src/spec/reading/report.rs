//! The errors, warnings and positions that are collected while a file is read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::form::Form;
use super::origin::{Origin, Positions, lineage};
use super::yaml::Position;
use crate::problem::{Findings, Problem};

/// The most errors, and the most warnings, that are shown. A file with more is hardly a `cluster.yaml`.
const MAX_REPORTED: usize = 200;
/// The most errors, and the most warnings, that are collected. At this many errors, reading stops.
const MAX_NOTED: usize = 1_000;
/// Quoted lines are cut to this length, as a generated file may be one long line.
const MAX_SHOWN_CHARACTERS: usize = 240;

#[derive(Default)]
pub struct Report(RefCell<Notes>);

#[derive(Default)]
struct Notes {
    errors: Vec<(Option<Position>, Problem)>,
    warnings: Vec<(Option<Position>, Problem)>,
    positions: Positions,
    /// The paths whose value could not be read, and is a dummy.
    unread: BTreeSet<String>,
    /// The positions of the keys and values that are known not to be secret. No others are ever shown.
    public: BTreeSet<Position>,
    /// The forms that the readers accept at each path. Only a survey records them.
    forms: Option<Vec<(String, Form)>>,
}

impl Report {
    pub fn surveying() -> Self {
        Self(Notes { forms: Some(Vec::new()), ..Notes::default() }.into())
    }

    pub fn note_form(&self, path: &str, form: Form) {
        if let Some(forms) = &mut self.0.borrow_mut().forms {
            forms.push((path.to_owned(), form));
        }
    }

    pub fn into_forms(self) -> Vec<(String, Form)> {
        self.0.into_inner().forms.unwrap_or_default()
    }

    pub fn error(&self, at: impl Into<Option<Position>>, problem: Problem) {
        note(&mut self.0.borrow_mut().errors, at.into(), problem);
    }

    pub fn warn(&self, at: impl Into<Option<Position>>, problem: Problem) {
        note(&mut self.0.borrow_mut().warnings, at.into(), problem);
    }

    pub fn has_errors(&self) -> bool {
        !self.0.borrow().errors.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().errors.len() == MAX_NOTED
    }

    /// An error about the setting at `path`, which need not be in the file.
    pub fn refuse(&self, path: &str, problem: Problem) {
        self.error(self.position(path), problem.during(path));
    }

    /// A warning about the setting at `path`.
    pub fn caution(&self, path: &str, problem: Problem) {
        self.warn(self.position(path), problem.during(path));
    }

    fn position(&self, path: &str) -> Option<Position> {
        self.0.borrow().positions.find(path)
    }

    pub fn locate(&self, path: &str, at: Position) {
        self.0.borrow_mut().positions.0.insert(path.to_owned(), at);
    }

    pub fn is_written(&self, path: &str) -> bool {
        self.0.borrow().positions.0.contains_key(path)
    }

    pub fn mark_public(&self, at: Position) {
        self.0.borrow_mut().public.insert(at);
    }

    pub fn mark_unread(&self, path: &str) {
        self.0.borrow_mut().unread.insert(path.to_owned());
    }

    /// Whether the value at `path` is the user's or a default, and not a dummy for one that could not be read. A rule
    /// that checked a dummy would report a mistake that is not there.
    pub fn is_read(&self, path: &str) -> bool {
        let notes = self.0.borrow();
        !lineage(path).any(|path| notes.unread.contains(path))
    }

    /// Moves the problems to `findings`, in the file's order. Returns `None` if any value could not be read.
    pub fn finish(
        self,
        file: &Path,
        text: &str,
        scalars: &[Range<Position>],
        findings: &mut Findings,
    ) -> Option<Origin> {
        let Notes { errors, warnings, positions, public, unread, .. } = self.0.into_inner();
        let lines = censor(text, scalars.iter().filter(|scalar| !public.contains(&scalar.start)));
        let origin = Origin { file: file.display().to_string(), positions: positions.into(), lines: lines.into() };
        let is_complete = unread.is_empty() && errors.len() < MAX_NOTED;
        in_order(errors, &origin).for_each(|problem| findings.error(problem));
        in_order(warnings, &origin).for_each(|problem| findings.warn(problem));
        is_complete.then_some(origin)
    }
}

fn note(problems: &mut Vec<(Option<Position>, Problem)>, at: Option<Position>, problem: Problem) {
    if problems.len() < MAX_NOTED {
        problems.push((at, problem));
    }
}

fn in_order(mut problems: Vec<(Option<Position>, Problem)>, origin: &Origin) -> impl Iterator<Item = Problem> {
    problems.sort_by_key(|(at, _)| *at);
    let left_out = problems.len().saturating_sub(MAX_REPORTED);
    let at_least = if problems.len() == MAX_NOTED { "at least " } else { "" };
    let rest = Problem::new(format!("and {at_least}{left_out} more")).hint("fix those above, and run again");
    let place = |(at, problem): (Option<Position>, Problem)| match problem.place {
        Some(_) => problem,
        None => problem.at(at.map(|at| origin.place_at(at))),
    };
    problems.into_iter().take(MAX_REPORTED).map(place).chain((left_out > 0).then_some(rest))
}

/// The lines of `text`, each cut off at its comment or its first `hidden` scalar.
fn censor<'a>(text: &str, hidden: impl Iterator<Item = &'a Range<Position>>) -> Vec<String> {
    let shown = |line: &str| {
        let mut line = line.split('#').next().unwrap_or_default().trim_end().to_owned();
        cut(&mut line, MAX_SHOWN_CHARACTERS);
        line
    };
    let mut lines: Vec<String> = text.lines().map(shown).collect();
    for Range { start, end } in hidden {
        let last = if end.column > 1 { end.line } else { end.line - 1 };
        for number in start.line..=last {
            let Some(line) = lines.get_mut(number.saturating_sub(1)) else { break };
            cut(line, if number == start.line { start.column - 1 } else { 0 });
        }
    }
    lines
}

fn cut(line: &mut String, characters: usize) {
    if let Some((at, _)) = line.char_indices().nth(characters) {
        line.replace_range(at.., "…");
    }
}
