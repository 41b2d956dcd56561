//! Renders a page as Markdown, for a pull request on GitHub or GitLab.

use console::Alignment;
use itertools::Itertools;
use rke2w_core::problem::Problem;
use rke2w_core::secret::mask;

use super::page::{Body, Column, Page, rows};

/// The summary comes first, where a reviewer looks, and then the Mermaid `diagram`.
pub fn page(page: &Page, diagram: &str) -> String {
    let title = format!("## {}\n", literal(&page.title));
    let summary = page.summary.iter().map(|summary| format!("**{}**\n", literal(summary)));
    let lead = page.lead.iter().map(|line| literal(line) + "\n");
    let diagram = format!("```mermaid\n{diagram}```\n");
    let sections = page.sections().map(|section| format!("### {}\n\n{}", literal(&section.title), body(&section.body)));
    [title].into_iter().chain(summary).chain(lead).chain([diagram]).chain(sections).join("\n")
}

fn body(body: &Body) -> String {
    match body {
        Body::Table(columns) => {
            rows(columns.iter().map(column)).map(|row| format!("| {} |\n", row.join(" | "))).collect()
        }
        Body::Numbered(items) => {
            items.iter().zip(1..).map(|(item, number)| format!("{number}. {}\n", literal(item))).collect()
        }
        Body::Warnings(warnings) => warnings.iter().map(warning).collect(),
    }
}

fn column(column: &Column) -> impl Iterator<Item = String> {
    let rule = if column.alignment == Alignment::Right { "--:" } else { "---" };
    [column.heading, rule].map(str::to_owned).into_iter().chain(column.cells.iter().map(|cell| literal(cell)))
}

fn warning(problem: &Problem) -> String {
    let place = problem.place.as_ref().map(|place| format!(" (line {})", place.line)).unwrap_or_default();
    let hint = problem.hint.as_ref().map(|hint| format!("  - {}\n", with_code(hint))).unwrap_or_default();
    format!("- {}{place}\n{hint}", with_code(&problem.message))
}

/// Escapes text so that Markdown shows it literally, on one line.
fn literal(text: &str) -> String {
    let escape = |c| match c {
        '\n' => " ".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' => format!("\\{c}"),
        c => c.to_string(),
    };
    mask(text).chars().map(escape).collect()
}

/// Like [`literal`], but text in backticks stays code.
fn with_code(text: &str) -> String {
    let text = mask(text).replace('\n', " ");
    if text.contains("``") || !text.matches('`').count().is_multiple_of(2) {
        return literal(&text);
    }
    let parts = text.split('`').zip([false, true].into_iter().cycle());
    parts.map(|(part, is_code)| if is_code { format!("`{part}`") } else { literal(part) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_one_cell() {
        let table =
            Body::table([("Name", Alignment::Left), ("None", Alignment::Left)], [["a|<b>\n*c*".into(), "".into()]]);
        assert_eq!(body(&table), "| Name |\n| --- |\n| a\\|\\<b\\> \\*c\\* |\n");
    }

    #[test]
    fn only_paired_backticks_are_code() {
        assert_eq!(with_code("set `a_b` to <c>"), r"set `a_b` to \<c\>");
        assert_eq!(with_code("`a`<b>`"), r"\`a\`\<b\>\`");
    }
}
