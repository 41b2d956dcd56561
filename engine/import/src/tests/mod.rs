//! Roots in memory, and what they come to. `tests/e2e/import` takes whole ones through the real commands.

mod expressions;
mod roots;
mod secrets;
mod translations;

use std::io;
use std::path::{Path, PathBuf};

use rke2w_core::problem::Problem;
use rke2w_core::spec::Environment;

use crate::{Draft, Request, import};

/// Files by their paths, and variables by their names after a `$`.
struct Disk<'a>(&'a [(&'a str, &'a str)]);

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| part.as_os_str() != ".").collect()
}

impl Environment for Disk<'_> {
    fn read(&self, path: &Path, _: u64) -> io::Result<String> {
        let file = self.0.iter().find(|(name, _)| tidy(path) == Path::new(name));
        file.map(|(_, text)| (*text).to_owned()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        let paths = self.0.iter().map(|(name, _)| PathBuf::from(name));
        let paths: Vec<_> = paths.filter(|path| path.parent() == Some(&tidy(folder))).collect();
        Ok(Some(paths).filter(|paths| !paths.is_empty()))
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.read(format!("${name}").as_ref(), 0).ok()
    }

    fn home(&self) -> Option<PathBuf> {
        None
    }
}

fn request(path: &str) -> Request<'_> {
    Request { path: path.as_ref(), var_files: &[], module: None, base: "".as_ref() }
}

fn attempt(files: &[(&str, &str)]) -> Result<Draft, Problem> {
    import(&request("."), &Disk(files))
}

#[track_caller]
fn imported(files: &[(&str, &str)]) -> Draft {
    attempt(files).unwrap()
}

#[track_caller]
fn refusal(files: &[(&str, &str)]) -> Problem {
    attempt(files).err().expect("the root is refused")
}

/// The least of zifeo's module, with these inputs, and these too on its agents.
fn zifeo_with(inputs: &str, agents: &str) -> String {
    format!(
        r#"module "k8s" {{
             source         = "zifeo/rke2/openstack"
             name           = "shop"
             rules_ssh_cidr = ["198.51.100.0/24"]
             servers        = [{{ name = "server", flavor_name = "small" }}]
             agents = [{{
               name = "work", nodes_count = 1, flavor_name = "large"
               {agents}
             }}]
             {inputs}
           }}
        "#
    )
}

fn zifeo(inputs: &str) -> String {
    zifeo_with(inputs, "")
}

impl Draft {
    fn all_text(&self) -> String {
        format!("{} {:?}", self.cluster, self.notes)
    }

    fn reason_for(&self, input: &str) -> &str {
        self.notes.iter().find(|note| note.input.ends_with(input)).map_or("", |note| &note.reason)
    }
}
