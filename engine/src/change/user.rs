//! The [`User`] at the terminal, who sees plans and progress and is asked to confirm.

use rke2w_core::plan::{Plan, PlanOptions, Steps};
use rke2w_core::problem::Problem;
use rke2w_runtime::{Applied, Consent, Progress, Session, User};

use crate::view::progress::Display;
use crate::{Common, terminal, view};

pub struct Terminal<'a> {
    common: &'a Common,
    options: &'a PlanOptions,
}

impl<'a> Terminal<'a> {
    pub fn new(common: &'a Common, session: &'a Session) -> Self {
        Self { common, options: &session.engine().options }
    }
}

impl User for Terminal<'_> {
    fn show(&self, plan: &Plan) -> Result<(), Problem> {
        terminal::show(&view::plan::plan(plan, self.options).text(), self.common.json)
    }

    fn confirm_data_loss(&self, cluster: &str) -> Option<Result<(), Problem>> {
        terminal::confirm_by_typing(&format!("This plan deletes data for good. To apply it, type {cluster}:"), cluster)
    }

    fn confirm(&self) -> Result<(), Problem> {
        terminal::confirm("Apply this plan?")
    }

    fn progress(&self, steps: &Steps) -> Box<dyn Progress> {
        Box::new(Display::new(steps, self.common.verbose))
    }
}

pub fn consent(yes: bool) -> Consent {
    if yes { Consent::Given } else { Consent::Ask }
}

/// Shows the warnings of a run, and returns its last plan with them added.
pub fn report_warnings(Applied { mut plan, warnings, .. }: Applied) -> Plan {
    terminal::warn(warnings.clone());
    plan.warnings.extend(warnings);
    plan
}
