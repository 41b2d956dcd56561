//! Renders a page as Markdown, for a pull request on GitHub or GitLab.

use console::Alignment;
use itertools::Itertools;
use rke2w_core::problem::Problem;

use super::page::{Body, Column, DiffLine, Page, one_line, rows};

/// The summary comes first, where a reviewer looks, and then the Mermaid `diagram`.
pub fn page(page: &Page, diagram: String) -> String {
    let title = format!("## {}\n", literal(&page.title));
    let summary = page.summary.iter().flat_map(|it| it.lines()).map(|line| format!("**{}**\n", literal(line)));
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
        Body::Diff(lines) => {
            // A code host colours a line by its first character.
            let line = |DiffLine { sign, depth, text }: &DiffLine| {
                format!("{} {}{}\n", if *sign == '~' { '!' } else { *sign }, "    ".repeat(*depth), one_line(text))
            };
            format!("```diff\n{}```\n", lines.iter().map(line).join(""))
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
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' => format!("\\{c}"),
        c => c.to_string(),
    };
    // A code host would notify `@name` and link `www.`, also after a backslash. An invisible word joiner stops both.
    let escaped: String = one_line(text).chars().map(escape).collect();
    escaped.replace('@', "@&#8288;").replace("www.", "www&#8288;.")
}

/// Like [`literal`], but text in backticks stays code.
fn with_code(text: &str) -> String {
    let text = one_line(text);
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
    fn a_text_notifies_nobody_links_nothing_and_reads_forwards() {
        assert_eq!(literal("@team www.a.example \u{202e}x"), "@&#8288;team www&#8288;.a.example \u{fffd}x");
    }

    #[test]
    fn only_paired_backticks_are_code() {
        assert_eq!(with_code("set `a_b` to <c>"), r"set `a_b` to \<c\>");
        assert_eq!(with_code("`a`<b>`"), r"\`a\`\<b\>\`");
    }
}
