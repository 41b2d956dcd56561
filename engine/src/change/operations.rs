//! What `replace`, `reboot`, `rotate` and `restore` share: their flags, and how their result is reported.

use rke2w_core::ops::Request;
use rke2w_core::plan::PlanOptions;
use rke2w_core::problem::Findings;
use rke2w_runtime::{Applied, Consent, Session};

use super::user::{self, Terminal};
use crate::flags::Overrides;
use crate::project::Project;
use crate::{Common, terminal, view};

#[derive(clap::Args)]
pub struct Flags {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    overrides: Overrides,
}

impl Flags {
    pub fn options(&self) -> PlanOptions {
        self.overrides.options()
    }

    pub fn consent(&self) -> Consent {
        user::consent(self.yes)
    }

    pub async fn open_session(&self, common: &Common) -> Result<Session, Findings> {
        Project::load_despite_mistakes(&common.source)?.session_despite_mistakes(self.options()).await
    }

    /// Carries out the request. `outcome` is the sentence to print if it succeeds.
    pub async fn run(
        &self,
        session: &Session,
        request: Request,
        outcome: &str,
        common: &Common,
    ) -> Result<(), Findings> {
        report(session.reconcile(request, &self.consent(), &Terminal::new(common, session)).await?, outcome, common)
    }
}

pub fn report(applied: Applied, outcome: &str, common: &Common) -> Result<(), Findings> {
    let plan = user::report_warnings(applied);
    Ok(match common.json {
        true => terminal::print_json(&view::json::plan(&plan)),
        false => terminal::print(&format!("\n{outcome}.\n")),
    }?)
}
