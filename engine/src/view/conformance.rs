//! The results of `plugin test`.

use console::style;
use itertools::Itertools;
use rke2w_core::cloud::Identity;
use rke2w_core::problem::{Findings, Problem};
use rke2w_runtime::conformance::{Check, ROUNDS, Trial, Verdict};
use serde_json::{Value, json};

use super::{counted, paragraph, problem};

pub fn line(Check { name, verdict }: &Check) -> String {
    match verdict {
        Verdict::Passed => format!("{}    {name}\n", style("ok").green()),
        Verdict::Skipped(reason) => format!("{}  {name}: {reason}\n", style("skip").yellow()),
        Verdict::Failed(problems) => {
            let details = console::strip_ansi_codes(&problem::findings(&errors(problems))).into_owned();
            format!("{}  {name}\n{}", style("FAIL").red().bold(), textwrap::indent(&details, "      "))
        }
    }
}

pub fn summary(checks: &[Check]) -> String {
    let counts = checks.iter().counts_by(status);
    let count = |status: &str| format!("{} {status}", counts.get(status).unwrap_or(&0));
    format!("\n{}.\n", ["passed", "failed", "skipped"].map(count).join(", "))
}

pub fn json(checks: &[Check]) -> Value {
    let check = |check: &Check| {
        let (reason, problems) = match &check.verdict {
            Verdict::Passed => (None, &[][..]),
            Verdict::Skipped(reason) => (Some(reason), &[][..]),
            Verdict::Failed(problems) => (None, problems.as_slice()),
        };
        let errors = super::json::failure(&errors(problems))["errors"].take();
        json!({ "name": check.name, "status": status(check), "reason": reason, "errors": errors })
    };
    json!({ "passed": !checks.iter().any(Check::has_failed), "checks": checks.iter().map(check).collect_vec() })
}

/// Says which resources a live test is about to create.
pub fn notice(trial: &Trial) -> String {
    let Identity { project_name, region, .. } = trial.identity();
    let kinds =
        trial.keys().map(|key| key.kind).dedup_with_count().map(|(count, kind)| counted(count, kind)).join(", ");
    let text = format!(
        "In the project {project_name} in {region}, each of {ROUNDS} rounds creates and deletes {kinds}. The machines are of the flavor {}. All is marked with {}, and the cloud may bill for it.",
        trial.flavor(),
        trial.owner().cluster_id
    );
    format!("\n{}\n", paragraph("", &text))
}

fn status(check: &Check) -> &'static str {
    match check.verdict {
        Verdict::Passed => "passed",
        Verdict::Skipped(_) => "skipped",
        Verdict::Failed(_) => "failed",
    }
}

fn errors(problems: &[Problem]) -> Findings {
    Findings { errors: problems.to_vec(), warnings: Vec::new() }
}
