//! Quoted strings, heredocs and the text of `templatefile`.

use hcl::edit::template::{Directive, Element, Strip, Template};

use super::eval::{Evaluator, Scope};
use super::value::{Gap, HOLE, Known, Value};

#[derive(Default)]
struct Rendering {
    text: String,
    /// Why the first hole is there.
    gap: Option<Gap>,
}

impl Evaluator<'_> {
    pub(super) fn template(&self, template: &Template, scope: &Scope) -> Known<Value> {
        // "${x}" is x, whatever its type.
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.eval(&only.expr, scope);
        }
        let mut rendering = Rendering::default();
        self.render(template, (Strip::None, Strip::None), scope, &mut rendering)?;
        match rendering.gap {
            None => Ok(rendering.text.into()),
            Some(error @ Gap::Error(_)) => Err(error),
            Some(cause) => Err(Gap::Draft { text: rendering.text.into(), cause: cause.into() }),
        }
    }

    /// `around` has the marks of the directives that enclose the template.
    fn render(&self, template: &Template, around: (Strip, Strip), scope: &Scope, out: &mut Rendering) -> Known<()> {
        for (index, element) in template.iter().enumerate() {
            let start = out.text.len();
            match element {
                Element::Literal(text) => {
                    let before = index.checked_sub(1).and_then(|index| template.get(index));
                    let before = before.map_or(around.0, |element| marks(element).1);
                    let after = template.get(index + 1).map_or(around.1, |element| marks(element).0);
                    out.text += stripped(text, before.strip_end(), after.strip_start());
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
        match directive {
            Directive::If(it) => {
                let (then, end) = (&it.if_expr, it.endif_expr.strip);
                match (self.holds(&then.cond_expr, scope)?, &it.else_expr) {
                    (true, None) => self.render(&then.template, (then.strip, end), scope, out),
                    (true, Some(other)) => self.render(&then.template, (then.strip, other.strip), scope, out),
                    (false, Some(other)) => self.render(&other.template, (other.strip, end), scope, out),
                    (false, None) => Ok(()),
                }
            }
            Directive::For(it) => {
                let (each, around) = (&it.for_expr, (it.for_expr.strip, it.endfor_expr.strip));
                let names = (each.key_var.as_ref().map(|name| name.as_str()), each.value_var.as_str());
                self.rounds(names, &each.collection_expr, scope, |scope| {
                    self.render(&each.template, around, scope, out)
                })
            }
        }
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

/// Terraform reads a template by lines, so a `~` takes the blanks of the nearest line only.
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
