//! From text to HCL's tree.

use std::path::Path;

use hcl::edit::Span;
use hcl::edit::expr::Expression;
use hcl::edit::parser::{parse_body, parse_expr};
use hcl::edit::structure::Body;
use hcl::edit::visit_mut::{VisitMut, visit_expr_mut};
use rke2w_core::problem::{Place, Problem};

/// The parser's time is quadratic in an object's size, so the number of `=` and `:` in a file is limited.
const MAX_SEPARATORS: usize = 20_000;

pub fn parse(file: &Path, text: &str) -> Result<Body, Problem> {
    if text.matches(['=', ':']).count() > MAX_SEPARATORS {
        return Err(Problem::new(format!("{} has more than {MAX_SEPARATORS} of `=` and `:`", file.display()))
            .hint("split it into several files"));
    }
    let mut body = parse_body(text).map_err(|error| {
        let hint = match error.line() {
            line if line.contains(['\u{a0}', '“', '”']) => {
                "this line has a no-break space or a typographic quote: replace it with a plain one"
            }
            line if line.contains("<<") => "nothing may follow a heredoc's name on its line, not even a space",
            _ => "check the quotes and brackets here and just above",
        };
        let at = place(file, error.location().line(), error.location().column());
        Problem::new(format!("not valid HCL: {}", error.message())).hint(hint).at(Some(at))
    })?;
    KeepMargins(text).visit_body_mut(&mut body);
    Ok(body)
}

/// A position in a file. It leaves out the line's text, which may hold a secret.
pub fn place(file: &Path, line: usize, column: usize) -> Place {
    Place { file: file.display().to_string(), line, column, text: None }
}

pub fn place_of(node: &impl Span, file: &Path, text: &str) -> Place {
    let before = node.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    place(file, before.matches('\n').count() + 1, 1)
}

/// Reads each `<<-` heredoc again as it is written, and marks it by giving it an `indent`. The parser's own
/// removal of the margin passes over directives, and can cut into the text.
struct KeepMargins<'a>(&'a str);

impl VisitMut for KeepMargins<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expression) {
        let source = expression.as_heredoc_template().and(expression.span()).and_then(|span| self.0.get(span));
        let plain = source.and_then(|source| source.strip_prefix("<<-")).map(|rest| format!("<<{rest}"));
        match plain.as_deref().map(|plain| (plain, parse_expr(plain))) {
            Some((plain, Ok(Expression::HeredocTemplate(mut heredoc)))) => {
                heredoc.set_indent(0);
                *expression = Expression::HeredocTemplate(heredoc);
                visit_expr_mut(&mut KeepMargins(plain), expression);
            }
            _ => visit_expr_mut(self, expression),
        }
    }
}
