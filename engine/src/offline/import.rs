//! `rke2w import`

use std::path::PathBuf;

use rke2w_core::plan::Scope;
use rke2w_core::problem::{Findings, Problem, ProblemKind};
use rke2w_core::spec::Depth;
use rke2w_import::{Draft, Request};
use rke2w_system::SystemEnvironment;
use serde_json::json;

use crate::files::{self, Unsaved};
use crate::project::{Project, Source};
use crate::{Common, terminal, view};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a Terraform root module, or a .tf or .tfvars file
    path: PathBuf,
    /// Another file of variables, like Terraform's -var-file; later files win
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// The module to import, if the root module creates several clusters
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    #[arg(from_global)]
    provider: Option<String>,
}

pub fn run(args: &Args, common: &Common) -> Result<(), Findings> {
    let source = &common.source;
    let is_here = files::absolute(source.file())?.parent() == Some(&files::absolute(".".as_ref())?);
    let base = if is_here { PathBuf::new() } else { files::absolute(".".as_ref())? };
    let request = Request { path: &args.path, var_files: &args.var_file, module: args.module.as_deref(), base: &base };
    let mut draft = rke2w_import::import(&request, &SystemEnvironment)?;
    if args.provider.is_some() {
        draft.cluster["provider"] = source.named_provider()?.0.into();
    }
    for problem in validation_errors(&draft, source)? {
        draft.object(&problem);
    }

    let yaml = view::import::file(&draft)?;
    if common.json {
        let notes: Vec<_> = draft.notes.iter().map(|it| json!({ "input": it.input, "reason": it.reason })).collect();
        let blanks: Vec<_> =
            draft.blanks().iter().map(|(key, reason)| json!({ "key": key, "reason": reason })).collect();
        return Ok(terminal::print_json(&json!({ "yaml": yaml, "notes": notes, "blanks": blanks }))?);
    }
    terminal::print(&yaml)?;
    terminal::tell(&view::import::report(&draft));
    Ok(())
}

/// The errors that `validate` would report for the draft, except those for unfilled placeholders.
fn validation_errors(draft: &Draft, source: &Source) -> Result<Vec<Problem>, Problem> {
    let unsaved = Unsaved { file: source.file(), text: view::import::file(draft)? };
    let plan = Project::read(source, Depth::Whole, &unsaved).and_then(|project| project.plan_offline(Scope::Cluster));
    let errors = plan.err().map(|findings| findings.errors).unwrap_or_default();
    Ok(errors.into_iter().filter(|error| error.kind != ProblemKind::UnfilledBlank).collect())
}
