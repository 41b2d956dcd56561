//! Quoted strings, heredocs and the text of `templatefile`.

use hcl::edit::template::{Directive, Element, HeredocTemplate, IfDirective, Strip, Template};

use super::eval::{Evaluator, Scope};
use super::value::{Gap, HOLE, Known, Value};

#[derive(Default)]
struct Rendering {
    /// How much of each line's indentation is left out.
    margin: usize,
    text: String,
    /// Why the first hole is there.
    gap: Option<Gap>,
}

/// A whole template, or what stands between two tags of a directive.
#[derive(Clone, Copy)]
struct Passage<'a> {
    template: &'a Template,
    /// The `~` marks of those tags.
    between: Option<(Strip, Strip)>,
}

impl Evaluator<'_> {
    pub(super) fn template(&self, template: &Template, scope: &Scope) -> Known<Value> {
        // "${x}" is x, whatever its type.
        match template.as_single_element() {
            Some(Element::Interpolation(only)) => self.eval(&only.expr, scope),
            _ => self.fill_in(template, 0, scope),
        }
    }

    pub(super) fn heredoc(&self, heredoc: &HeredocTemplate, scope: &Scope) -> Known<Value> {
        let margin = heredoc.indent().and_then(|_| Passage { template: &heredoc.template, between: None }.margin());
        self.fill_in(&heredoc.template, margin.unwrap_or(0), scope)
    }

    fn fill_in(&self, template: &Template, margin: usize, scope: &Scope) -> Known<Value> {
        let mut rendering = Rendering { margin, ..Rendering::default() };
        self.render(Passage { template, between: None }, scope, &mut rendering)?;
        match rendering.gap {
            None => Ok(rendering.text.into()),
            Some(error @ Gap::Error(_)) => Err(error),
            Some(cause) => Err(Gap::Draft { text: rendering.text.into(), cause: cause.into() }),
        }
    }

    fn render(&self, passage: Passage, scope: &Scope, out: &mut Rendering) -> Known<()> {
        for (index, element) in passage.template.iter().enumerate() {
            let start = out.text.len();
            match element {
                Element::Literal(text) => {
                    for (piece, starts_line) in passage.pieces(index, text) {
                        let is_blank = piece.ends_with('\n') && piece.trim().is_empty();
                        out.text +=
                            &piece[if starts_line && !is_blank { indentation(piece).min(out.margin) } else { 0 }..];
                    }
                }
                Element::Interpolation(it) => match self.eval(&it.expr, scope).and_then(|value| value.text()) {
                    Ok(text) => out.text += &text,
                    Err(gap) => {
                        match &gap {
                            Gap::Draft { text, .. } => out.text += text,
                            _ => out.text.push(HOLE),
                        }
                        out.gap.get_or_insert(gap.without_draft());
                    }
                },
                Element::Directive(directive) => {
                    self.deeper(|| self.direct(directive, scope, out))?;
                    continue;
                }
            }
            self.spend(1 + out.text.len() - start)?;
        }
        Ok(())
    }

    fn direct(&self, directive: &Directive, scope: &Scope, out: &mut Rendering) -> Known<()> {
        let (first, otherwise) = passages(directive);
        match directive {
            Directive::If(it) if self.holds(&it.if_expr.cond_expr, scope)? => self.render(first, scope, out),
            Directive::If(_) => otherwise.map_or(Ok(()), |passage| self.render(passage, scope, out)),
            Directive::For(it) => {
                let each = &it.for_expr;
                let names = (each.key_var.as_ref().map(|name| name.as_str()), each.value_var.as_str());
                self.rounds(names, &each.collection_expr, scope, |scope| self.render(first, scope, out))
            }
        }
    }
}

impl<'a> Passage<'a> {
    /// The lines of the text at `index` after any `~`, each with whether it starts a line. The last has no line
    /// break, and may be empty.
    fn pieces(self, index: usize, text: &'a str) -> impl Iterator<Item = (&'a str, bool)> {
        let (opening, closing) = self.between.unwrap_or((Strip::None, Strip::None));
        let before = index.checked_sub(1).and_then(|index| self.template.get(index)).map_or(opening, |it| marks(it).1);
        let after = self.template.get(index + 1).map_or(closing, |it| marks(it).0);
        let text = stripped(text, before.strip_end(), after.strip_start());
        let is_first = index == 0 && self.between.is_none();
        let pieces = text.split_inclusive('\n').chain((text.is_empty() || text.ends_with('\n')).then_some(""));
        pieces.enumerate().map(move |(line, piece)| (piece, line > 0 || is_first))
    }

    /// The least indentation of a line that is not blank. As in Terraform, that is measured after any `~`.
    fn margin(self) -> Option<usize> {
        let is_whole = self.between.is_none();
        let margin_of = |(index, element): (usize, &Element)| match element {
            Element::Literal(text) => {
                let is_end = is_whole && index + 1 == self.template.len();
                let is_blank = |piece: &str| piece.trim().is_empty() && (piece.ends_with('\n') || is_end);
                let lines = self.pieces(index, text).filter(|(piece, starts_line)| *starts_line && !is_blank(piece));
                lines.map(|(line, _)| indentation(line)).min()
            }
            _ if is_whole && index == 0 => Some(0),
            Element::Interpolation(_) => None,
            Element::Directive(directive) => {
                let (first, otherwise) = passages(directive);
                [first].into_iter().chain(otherwise).filter_map(Passage::margin).min()
            }
        };
        self.template.iter().enumerate().filter_map(margin_of).min()
    }
}

/// A directive's body, and that of its `else`.
fn passages(directive: &Directive) -> (Passage<'_>, Option<Passage<'_>>) {
    let passage = |template, opening, closing| Passage { template, between: Some((opening, closing)) };
    match directive {
        Directive::For(it) => (passage(&it.for_expr.template, it.for_expr.strip, it.endfor_expr.strip), None),
        Directive::If(IfDirective { if_expr, else_expr, endif_expr, .. }) => (
            passage(&if_expr.template, if_expr.strip, else_expr.as_ref().map_or(endif_expr.strip, |it| it.strip)),
            else_expr.as_ref().map(|it| passage(&it.template, it.strip, endif_expr.strip)),
        ),
    }
}

/// The `~` marks of an element's first tag, and of its last.
fn marks(element: &Element) -> (Strip, Strip) {
    match element {
        Element::Literal(_) => (Strip::None, Strip::None),
        Element::Interpolation(it) => (it.strip, it.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(it) => (it.if_expr.strip, it.endif_expr.strip),
            Directive::For(it) => (it.for_expr.strip, it.endfor_expr.strip),
        },
    }
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Terraform reads a template by lines, so a `~` strips the whitespace of the nearest line only.
fn stripped(mut text: &str, at_start: bool, at_end: bool) -> &str {
    if at_start {
        let line = text.split_inclusive('\n').next().unwrap_or_default();
        text = &text[line.len() - line.trim_start().len()..];
    }
    if at_end {
        let line = text.split_inclusive('\n').next_back().unwrap_or_default();
        text = &text[..text.len() - (line.len() - line.trim_end().len())];
    }
    text
}
