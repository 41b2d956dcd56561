//! From a Terraform root to `cluster.yaml`. `docs/guides/terraform.md` is the user's guide.
//!
//! [`terraform`] works out what the root passes to its modules, [`calls`] finds the cluster among those, and
//! [`modules`] has one translation for each. They read through [`input`], which lists whatever they do not take.

mod calls;
mod draft;
mod input;
mod modules;
mod terraform;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rke2w_core::problem::Problem;
use rke2w_core::spec::Environment;

use self::calls::Calls;
pub use self::draft::Draft;
use self::input::Context;
use self::terraform::{Evaluator, Root};

pub struct Request<'a> {
    /// A root's folder, or a file in it.
    pub path: &'a Path,
    pub var_files: &'a [PathBuf],
    /// The module to import, if the root makes several clusters.
    pub module: Option<&'a str>,
    /// The folder that paths in the result are relative to, seen from the current folder.
    pub base: &'a Path,
}

pub fn import(request: &Request, environment: &dyn Environment) -> Result<Draft, Problem> {
    let mut root = Root::read(request.path, request.var_files, environment)?;
    // Kubespray's scripts are always run with `-var-file`, so a single unread file of variables must be theirs.
    if !calls::has_cluster(&root) && root.unread.len() == 1 {
        let file = root.unread.remove(0);
        root.assign(&file, environment)?;
    }
    let evaluator = Evaluator::new(&root, environment);
    let context = Context::new(&evaluator, request.base.join(&root.folder));
    let translation = Calls::find(&context, request).map(modules::translate);
    evaluator.check_limits()?;
    let cluster =
        translation.map_err(|problem| Problem { message: evaluator.secrecy.mask(&problem.message), ..problem })?;

    let list = |subjects: &[String], reason: &str| {
        if !subjects.is_empty() {
            context.note(subjects.join(", "), reason);
        }
    };
    let unread = root.unread.iter().map(|file| file.display().to_string()).collect_vec();
    list(&unread, "not read, as Terraform reads such a file only when told to: pass --var-file");
    list(&root.modules_elsewhere, "not read, as import was given one file: name the folder");
    list(&root.resources, "not imported: resources beside the module stay with Terraform");
    Ok(Draft::new(cluster, context.into_notes(), &evaluator.secrecy))
}
